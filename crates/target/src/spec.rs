//! Reading TVM's target strings and tags.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

use crate::cpus::{cpu_names, known_features};
use crate::error::TargetError;
use crate::gpus::CARDS;
use crate::hardware::{Architecture, Cpu, Gpu, Platform, Target};
use crate::machine::Machine;

const LONGEST_TEXT: usize = 4096;

const CPU_TAGS: &[(&str, &str)] = &[
    ("raspberry-pi/4b-aarch64", "llvm -mcpu=cortex-a72 -num-cores=4"),
    ("raspberry-pi/5", "llvm -mcpu=cortex-a76 -num-cores=4"),
    ("aws/cpu/c5.large", "llvm -mcpu=skylake-avx512 -num-cores=1"),
    ("aws/cpu/c5.xlarge", "llvm -mcpu=skylake-avx512 -num-cores=2"),
    ("aws/cpu/c5.2xlarge", "llvm -mcpu=skylake-avx512 -num-cores=4"),
    ("aws/cpu/c5.4xlarge", "llvm -mcpu=skylake-avx512 -num-cores=8"),
    ("aws/cpu/c5.9xlarge", "llvm -mcpu=skylake-avx512 -num-cores=18"),
    ("aws/cpu/c5.12xlarge", "llvm -mcpu=cascadelake -num-cores=24"),
    ("aws/cpu/c5.18xlarge", "llvm -mcpu=skylake-avx512 -num-cores=36"),
    ("aws/cpu/c5.24xlarge", "llvm -mcpu=cascadelake -num-cores=48"),
];

/// TVM's options that change nothing here.
const IGNORED_OPTIONS: &str = "keys device model tag libs link-params system-lib runtime executor \
    unpacked-api interface-api mfloat-abi mabi opt-level cl-opt jit fast-math fast-math-nnan \
    fast-math-ninf fast-math-nsz fast-math-arcp fast-math-contract fast-math-reassoc \
    thread-warp-size vector-width";

/// Features in `-mattr` that add nothing which a kernel uses, besides versions such as `v8.2a`.
const IGNORED_FEATURES: &str = "sse sse2 sse4a mmx cmov cx16 lzcnt movbe adx aes pclmul sha \
    avx512ifma avx512bitalg avx512vpopcntdq amx-tile amx-int8 amx-bf16 fp-armv8 crc \
    crypto sha2 sha3 lse rdm ras rcpc fp16fml bf16 sme";

/// The tag of every target that programs can run on, as TVM spells it.
pub fn tags() -> impl Iterator<Item = String> {
    let usable = CARDS.iter().filter(|card| card.gpu().lack_of_driver().is_none());
    let gpus = usable.map(|card| format!("nvidia/{}", card.names[0]));
    gpus.chain(CPU_TAGS.iter().map(|(tag, _)| tag.to_string()))
}

/// A target as the user named it. What it leaves open comes from the measuring device.
#[derive(Clone, Debug, PartialEq)]
pub struct TargetSpec(Kind);

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    Exact(Box<Target>),
    Cpu(CpuSpec),
    Gpu {
        named: Option<Box<Gpu>>,
        limits: [Option<usize>; 4],
        host: Option<CpuSpec>,
    },
    /// The limits are a block's threads and its bytes of shared memory.
    Portable {
        is_web: bool,
        limits: [Option<usize>; 2],
        host: Option<CpuSpec>,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
struct CpuSpec {
    named: Option<Box<Cpu>>,
    features: Vec<(String, bool)>,
    threads: Option<usize>,
}

/// `llvm`: the device's own CPU.
impl Default for TargetSpec {
    fn default() -> TargetSpec {
        TargetSpec(Kind::Cpu(CpuSpec::default()))
    }
}

/// A target that leaves nothing open, such as a log's.
impl From<Target> for TargetSpec {
    fn from(target: Target) -> TargetSpec {
        TargetSpec(Kind::Exact(Box::new(target)))
    }
}

impl TargetSpec {
    pub fn is_gpu(&self) -> bool {
        !matches!(self.platform(), Platform::Native | Platform::Wasm)
    }

    pub fn platform(&self) -> Platform {
        match &self.0 {
            Kind::Exact(target) => target.platform(),
            Kind::Cpu(cpu) => cpu.named.as_ref().map_or(Platform::Native, |cpu| cpu.platform()),
            Kind::Gpu { .. } => Platform::Cuda,
            Kind::Portable { is_web: false, .. } => Platform::Vulkan,
            Kind::Portable { is_web: true, .. } => Platform::WebGpu,
        }
    }

    /// Whether this is a bare `llvm` or `cuda`, which name no hardware.
    pub fn asks_device(&self) -> bool {
        match &self.0 {
            Kind::Exact(_) | Kind::Portable { .. } => false,
            Kind::Cpu(cpu) => cpu.named.is_none(),
            Kind::Gpu { named, .. } => named.is_none(),
        }
    }

    /// Why no program can run on the GPU that it names, if none can.
    pub fn lack_of_driver(&self) -> Option<String> {
        match &self.0 {
            Kind::Exact(target) => target.gpu()?.lack_of_driver(),
            Kind::Gpu { named, .. } => named.as_ref()?.lack_of_driver(),
            Kind::Cpu(_) | Kind::Portable { .. } => None,
        }
    }

    /// Whether it says how many threads a CPU's kernels run on, by an option or a tag.
    pub fn names_threads(&self) -> bool {
        matches!(&self.0, Kind::Cpu(cpu) if cpu.threads.is_some())
    }

    /// The threads of a CPU's kernels, unless they are left to the device.
    pub fn threads(&self) -> Option<usize> {
        match &self.0 {
            Kind::Exact(target) => Some(target.cpu()?.threads),
            Kind::Cpu(cpu) => cpu.threads,
            Kind::Gpu { .. } | Kind::Portable { .. } => None,
        }
    }

    /// Applies `--target-host`. A CPU target is its own host.
    pub fn with_host(mut self, text: &str) -> Result<TargetSpec, TargetError> {
        let named = text.parse::<TargetSpec>()?;
        let (Platform::Native, Kind::Cpu(cpu)) = (named.platform(), named.0) else {
            let cause = "a host is a CPU, such as `llvm -mcpu=carmel`".into();
            return Err(TargetError::Invalid { text: text.into(), cause });
        };
        if let Kind::Exact(target) = &self.0
            && let Some(gpu) = target.gpu()
        {
            self.0 = match target.platform() {
                Platform::Cuda => {
                    Kind::Gpu { named: Some(Box::new(gpu.clone())), limits: [None; 4], host: None }
                }
                platform => Kind::Portable {
                    is_web: platform.is_web(),
                    limits: gpu.portable_limits().map(Some),
                    host: None,
                },
            };
        }
        if let Kind::Gpu { host, .. } | Kind::Portable { host, .. } = &mut self.0 {
            *host = Some(cpu);
        }
        Ok(self)
    }

    /// Fills in what was left open from `machine`, which need not be able to run the result.
    pub fn resolve(&self, machine: &Machine) -> Result<Target, TargetError> {
        match &self.0 {
            Kind::Exact(target) => Ok((**target).clone()),
            Kind::Cpu(cpu) => Ok(Target::Cpu(cpu.resolve(&machine.cpu))),
            Kind::Gpu { named, limits, host } => {
                let gpu =
                    named.as_deref().or(machine.gpu.as_ref().filter(|gpu| !gpu.is_portable()));
                let mut gpu = gpu.ok_or(TargetError::NoGpuToAsk)?.clone();
                let [threads, shared, registers, l2] = *limits;
                let lowered = |own: usize, asked: Option<usize>| own.min(asked.unwrap_or(own));
                gpu.threads_per_block = lowered(gpu.threads_per_block, threads);
                gpu.shared_bytes_per_block = lowered(gpu.shared_bytes_per_block, shared);
                gpu.registers_per_block = lowered(gpu.registers_per_block, registers);
                gpu.l2_bytes = l2.unwrap_or(gpu.l2_bytes);
                gpu.host = host.as_ref().map(|host| host.resolve(&machine.cpu)).or(gpu.host);
                Ok(Target::Cuda(gpu))
            }
            Kind::Portable { is_web, limits, host } => {
                // A page runs on its visitors' GPUs, whichever one it was tuned on.
                let device = machine.gpu.as_ref().filter(|gpu| gpu.is_portable() && !is_web);
                let own = device.map_or(Gpu::WEBGPU_LIMITS, Gpu::portable_limits);
                let gpu = Gpu::portable([0, 1].map(|at| limits[at].unwrap_or(own[at])));
                let host = host.as_ref().map(|host| host.resolve(&machine.cpu));
                let host = host.or(device.and_then(|gpu| gpu.host.clone()));
                Ok(if *is_web { Target::WebGpu(gpu) } else { Target::Vulkan(Gpu { host, ..gpu }) })
            }
        }
    }
}

impl CpuSpec {
    fn resolve(&self, device: &Cpu) -> Cpu {
        let mut cpu = self.named.as_deref().unwrap_or(device).clone();
        if cpu.architecture() == device.architecture() && cpu.platform() == Platform::Native {
            (cpu.threads, cpu.topology) = (device.threads, device.topology);
        }
        cpu.threads = self.threads.unwrap_or(cpu.threads);
        for (name, enabled) in &self.features {
            if known_features(cpu.architecture()).iter().any(|(known, _)| known == name) {
                cpu.set_feature(name, *enabled);
            }
        }
        cpu
    }
}

/// Reads a target, with this machine as the device.
impl FromStr for Target {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Target, TargetError> {
        text.parse::<TargetSpec>()?.resolve(&Machine::host())
    }
}

impl FromStr for TargetSpec {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<TargetSpec, TargetError> {
        let clean = text.trim_start_matches('\u{feff}').to_ascii_lowercase();
        parse(&clean).map(TargetSpec).map_err(|cause| TargetError::Invalid {
            text: text.trim().chars().take(200).collect(),
            cause: format!("{cause:#}"),
        })
    }
}

fn parse(text: &str) -> Result<Kind> {
    ensure!(text.len() <= LONGEST_TEXT, "longer than {LONGEST_TEXT} bytes");
    let mut words = text.split_whitespace();
    let first = words.next().context("empty; try `llvm` or `nvidia/jetson-agx-xavier`")?;
    let mut options = Options::default();
    let alias = CPU_TAGS.iter().find(|(tag, _)| *tag == first).map(|(_, text)| *text);
    options.read(words)?;
    if let Some(alias) = alias {
        let explicit = std::mem::take(&mut options.0);
        options.read(alias.split(' ').skip(1))?;
        options.0.extend(explicit);
    }
    let short = first.strip_prefix("nvidia/");
    let card = CARDS.iter().find(|card| short.is_some_and(|name| card.names.contains(&name)));
    let kind = match (first, card) {
        ("cuda", _) => parse_gpu(None, &mut options)?,
        ("wasm", _) => Kind::Cpu(parse_cpu(Some(Architecture::Wasm32), &mut options)?),
        ("vulkan" | "webgpu", _) => {
            let limits = [
                most_threads(&mut options)?,
                options.number("max-shared-memory-per-block", 8192..=1 << 20)?,
            ];
            Kind::Portable { is_web: first == "webgpu", limits, host: None }
        }
        (_, Some(card)) => parse_gpu(Some(card.gpu()), &mut options)?,
        _ if first == "llvm" || alias.is_some() => Kind::Cpu(parse_cpu(
            options.take("mtriple")?.map(architecture_of).transpose()?,
            &mut options,
        )?),
        _ => {
            let known =
                tags().chain(["llvm", "cuda", "wasm", "vulkan", "webgpu"].map(String::from));
            bail!(
                "not `llvm`, `cuda`, `wasm`, `vulkan`, `webgpu` or a known tag{}",
                advice(first, known)
            );
        }
    };
    let is_ignored = |name: &str| IGNORED_OPTIONS.split_whitespace().any(|known| known == name);
    match options.0.keys().find(|name| !is_ignored(name)) {
        Some(name) => bail!("`{first}` has no option `-{name}`"),
        None => Ok(kind),
    }
}

fn parse_cpu(architecture: Option<Architecture>, options: &mut Options) -> Result<CpuSpec> {
    let is_wasm = architecture == Some(Architecture::Wasm32);
    let candidates = match architecture {
        Some(architecture) => vec![architecture],
        None => vec![Architecture::HOST, Architecture::X86_64, Architecture::Aarch64],
    };
    let named = match options.take("mcpu")? {
        Some("native") if !is_wasm => None,
        None => architecture.map(Cpu::generic),
        Some(name) => {
            let found = candidates.iter().find_map(|architecture| Cpu::named(*architecture, name));
            Some(found.with_context(|| {
                let known = candidates.iter().copied().flat_map(cpu_names).map(String::from);
                let kind = architecture.map_or(String::new(), |it| format!("{} ", it.name()));
                format!("unknown {kind}processor `{name}`{}", advice(name, known))
            })?)
        }
    };
    let listed = options.take("mattr")?.into_iter().flat_map(|list| list.split(','));
    let features = listed.map(|feature| match feature.split_at_checked(1) {
        Some(("-", "neon")) => bail!("AArch64 code always uses NEON"),
        Some(("-", "simd128")) => bail!("WebAssembly code always uses SIMD"),
        Some(("+" | "-", name)) if is_wasm => {
            let is_known = known_features(Architecture::Wasm32).iter().any(|it| it.0 == name);
            ensure!(
                is_known,
                "WebAssembly's only option is `+relaxed-simd`; for threads, give `-num-cores`"
            );
            Ok((name.into(), feature.starts_with('+')))
        }
        Some((sign @ ("+" | "-"), name)) if !name.is_empty() => {
            feature_name(name).map(|name| (name, sign == "+"))
        }
        _ => bail!("the feature `{feature}` needs a sign and a name, as in `+avx2`"),
    });
    Ok(CpuSpec {
        named: named.map(Box::new),
        features: features.collect::<Result<_>>()?,
        threads: options.number("num-cores", Cpu::THREADS)?,
    })
}

fn feature_name(name: &str) -> Result<String> {
    let used = [Architecture::X86_64, Architecture::Aarch64].into_iter().flat_map(known_features);
    let mut known = used.map(|(name, _)| *name).chain(IGNORED_FEATURES.split_whitespace());
    match name.starts_with("v8") || name.starts_with("v9") || known.any(|known| known == name) {
        true => Ok(name.into()),
        false => {
            bail!("unknown feature `{name}`; they have LLVM's names, such as `avx512f`")
        }
    }
}

fn architecture_of(triple: &str) -> Result<Architecture> {
    match triple.split('-').next() {
        Some("x86_64") if triple.contains("linux") => Ok(Architecture::X86_64),
        Some("aarch64" | "arm64") if triple.contains("linux") => Ok(Architecture::Aarch64),
        Some("wasm32") => Ok(Architecture::Wasm32),
        _ => bail!("`{triple}` is not x86_64-linux-gnu or aarch64-linux-gnu"),
    }
}

fn parse_gpu(tagged: Option<Gpu>, options: &mut Options) -> Result<Kind> {
    let typical = |arch: &str| {
        let digits = arch.strip_prefix("sm_").map(|rest| rest.trim_end_matches(['a', 'f']));
        let number = digits.and_then(|digits| digits.parse().ok()).filter(|number| *number < 200);
        let cause = || format!("`{arch}` is not an architecture from sm_53 on, such as `sm_72`");
        number.and_then(Gpu::typical).with_context(cause)
    };
    let asked = options.take("arch")?.or(options.take("mcpu")?).map(typical).transpose()?;
    if let (Some(tagged), Some(asked)) = (&tagged, &asked)
        && tagged.arch != asked.arch
    {
        bail!("that GPU is sm_{}, not sm_{}", tagged.arch, asked.arch);
    }

    let limits = [
        most_threads(options)?,
        options.number("max-shared-memory-per-block", 1024..=1 << 20)?,
        options.number("registers-per-block", 8192..=1 << 20)?,
        options.number("l2-cache-size-bytes", 1024..=1 << 32)?,
    ];
    Ok(Kind::Gpu { named: tagged.or(asked).map(Box::new), limits, host: None })
}

/// TVM has two names for it.
fn most_threads(options: &mut Options) -> Result<Option<usize>> {
    let mut read = |name| options.number(name, Gpu::THREADS_PER_BLOCK);
    Ok(read("max-threads-per-block")?.into_iter().chain(read("max-num-threads")?).min())
}

/// Each option that is still unread, by its name with `-` for `_`.
#[derive(Default)]
struct Options<'a>(BTreeMap<String, &'a str>);

impl<'a> Options<'a> {
    fn read(&mut self, words: impl Iterator<Item = &'a str>) -> Result<()> {
        for word in words {
            ensure!(
                word.starts_with('-'),
                "`{word}` is not an option; they look like `-name=value`"
            );
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            let name = name.trim_start_matches('-').replace('_', "-");
            if self.0.insert(name.clone(), value.trim_matches(['\'', '"'])).is_some() {
                bail!("`-{name}` is given twice");
            }
        }
        Ok(())
    }

    fn take(&mut self, name: &str) -> Result<Option<&'a str>> {
        match self.0.remove(name) {
            Some("") => bail!("`-{name}` needs a value, as in `-{name}=VALUE`"),
            value => Ok(value),
        }
    }

    fn number(&mut self, name: &str, range: RangeInclusive<usize>) -> Result<Option<usize>> {
        let cause =
            || format!("`-{name}` takes a number from {} to {}", range.start(), range.end());
        let parse =
            |text: &str| text.parse().ok().filter(|n| range.contains(n)).with_context(cause);
        self.take(name)?.map(parse).transpose()
    }
}

/// Suggests the known name that shares the most letter pairs with `typed`, if it shares most.
fn advice(typed: &str, known: impl Iterator<Item = String>) -> String {
    let pairs = || typed.as_bytes().windows(2);
    let shared =
        |name: &str| pairs().filter(|p| name.as_bytes().windows(2).any(|q| q == *p)).count();
    let best = known.max_by_key(|name| (shared(name), std::cmp::Reverse(name.len())));
    match best.filter(|name| 2 * shared(name) > pairs().len()) {
        Some(name) => format!("; did you mean `{name}`? `tune targets` lists them"),
        None => "; `tune targets` lists them".into(),
    }
}
