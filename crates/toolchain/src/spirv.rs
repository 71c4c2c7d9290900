//! WGSL to SPIR-V, by naga.

use anyhow::{Context, Result, anyhow};
use naga::back::spv::{Options, PipelineOptions, ZeroInitializeWorkgroupMemoryMode, write_vec};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{AddressSpace, ShaderStage};
use serde::{Deserialize, Serialize};

const REFUSAL: &str = "naga refused the program";

/// A module's kernels. Each is a SPIR-V module of its own, so a driver compiles nothing twice.
#[derive(Debug, Serialize, Deserialize)]
pub struct Spirv(Vec<SpirvKernel>);

#[derive(Debug, Serialize, Deserialize)]
pub struct SpirvKernel {
    pub name: String,
    pub words: Vec<u32>,
}

impl Spirv {
    /// The module's uniform becomes push constants.
    pub fn compile(text: &str) -> Result<Spirv> {
        let mut module = naga::front::wgsl::parse_str(text)
            .map_err(|it| anyhow!("{REFUSAL}: {}", it.emit_to_string(text).trim()))?;
        for (_, variable) in
            module.global_variables.iter_mut().filter(|(_, it)| it.space == AddressSpace::Uniform)
        {
            (variable.space, variable.binding) = (AddressSpace::Immediate, None);
        }
        let info =
            Validator::new(ValidationFlags::all(), Capabilities::IMMEDIATES).validate(&module);
        let info = info.map_err(|it| it.into_inner()).context(REFUSAL)?;
        let options = Options {
            // That of Vulkan 1.1.
            lang_version: (1, 3),
            flags: naga::back::spv::WriterFlags::empty(),
            // Kernels write shared memory before they read it, and their loops end.
            zero_initialize_workgroup_memory: ZeroInitializeWorkgroupMemoryMode::None,
            force_loop_bounding: false,
            ..Options::default()
        };
        let kernel = |entry: &naga::EntryPoint| {
            let chosen = PipelineOptions {
                shader_stage: ShaderStage::Compute,
                entry_point: entry.name.clone(),
            };
            Ok(SpirvKernel {
                words: write_vec(&module, &info, &options, Some(&chosen))?,
                name: chosen.entry_point,
            })
        };
        module.entry_points.iter().map(kernel).collect::<Result<_>>().map(Spirv)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(postcard::to_stdvec(self)?)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Spirv> {
        postcard::from_bytes(bytes).context("the code is not for Vulkan")
    }

    /// The kernel that a manifest calls `symbol`.
    pub fn kernel(&self, symbol: &str) -> Result<&SpirvKernel> {
        let name = tune_codegen::entry_point(symbol);
        self.0
            .iter()
            .find(|it| it.name == name)
            .with_context(|| format!("the code has no `{symbol}`"))
    }
}
