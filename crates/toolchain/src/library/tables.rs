//! A plan as one C translation unit. Users' text reaches it only as escaped strings.

use tune_codegen::c_size_functions;
use tune_target::Cpu;

use crate::library::flow::{self, Sizes};
use crate::library::{Entry, Place, Plan, Runtime, Upload};
use tune_loader::Port;
use tune_loader::SECTION;

pub(super) const WEIGHTS_FILE: &str = "weights.bin";
pub(super) const DESCRIPTION_FILE: &str = "description.json";
pub(super) const SOURCE_FILE: &str = "library.c";
/// It follows `.bss` on x86-64, so that gigabytes of weights leave the rest within reach of 32-bit
/// offsets.
pub(super) const WEIGHTS_SECTION: &str = ".lrodata";
/// Defined when a library is linked again only to be emulated.
pub(super) const ANY_HOST: &str = "TUNE_ANY_HOST";

pub(super) fn print_source(plan: &Plan, runtime: &Runtime) -> String {
    [
        include_str!("../../runtime/library.h"),
        include_str!("../../runtime/spans.c"),
        &c_size_functions("static inline"),
        &data(&plan.name),
        &tables(plan),
        include_str!("../../runtime/shapes.c"),
        &runtime.source,
        include_str!("../../runtime/flow.c"),
        include_str!("../../runtime/library.c"),
        &exports(plan),
        &runtime.exports,
    ]
    .join("\n")
}

fn data(name: &str) -> String {
    format!(
        r#"__asm__(".pushsection {WEIGHTS_SECTION},\"a\"\n.balign 64\n"
        "{name}_weights:\n.incbin \"{WEIGHTS_FILE}\"\n.zero 64\n.popsection\n"
        ".pushsection {SECTION},\"a\"\n.incbin \"{DESCRIPTION_FILE}\"\n.popsection");
extern TUNE_HIDDEN const unsigned char tune_weights[] __asm__("{name}_weights");
"#
    )
}

pub(super) fn place(place: &Place, sizes: &mut Sizes) -> String {
    let (region, at) = match place {
        Place::Weights(at) => ("WEIGHTS", at),
        Place::Arena(at) => ("ARENA", at),
        Place::Kept(at) => ("KEPT", at),
        Place::Setup(at) => ("SETUP", at),
        Place::Input(at) => ("INPUT", at),
        Place::Output(at) => ("OUTPUT", at),
        Place::Size(size) => ("SIZE", &sizes.number(*size)),
    };
    format!("{{TUNE_{region}, {at}}}, ")
}

/// Each list ends with a spare element, since C has no empty arrays. The spare step marks the end
/// of the places.
fn tables(plan: &Plan) -> String {
    let weight_bytes = plan.weight_bytes;
    let mut sizes = Sizes::default();
    let (mut places, mut steps, mut place_count) = (String::new(), String::new(), 0);
    for call in plan.calls() {
        steps += &format!("    {{{place_count}, {}, {}}},\n", call.buffers.len(), call.layer);
        places += &format!(
            "    {}\n",
            call.buffers.iter().map(|it| place(it, &mut sizes)).collect::<String>()
        );
        place_count += call.buffers.len();
    }
    let (mut entries, mut step_count) = (String::new(), 0);
    for entry in &plan.entries {
        entries += &entry_row(entry, step_count);
        step_count += entry.prepare.len() + entry.run.len();
    }
    let of_flow = |entry: &Entry| {
        Some(flow::tables(entry, entry.flow.as_ref()?, entry.prepare.len(), &mut sizes))
    };
    let flow = plan.entries.first().and_then(of_flow).unwrap_or_default() + &sizes.function();
    let (arena_bytes, tallies) = (plan.most(|it| it.arena_bytes), plan.most(|it| it.tallies));
    format!(
        "#define TUNE_PLACES {place_count}\n\
         #define TUNE_STEPS {step_count}\n\
         #define TUNE_ENTRIES {}\n\
         #define TUNE_WEIGHT_BYTES ((size_t){weight_bytes})\n\
         #define TUNE_TALLIES {tallies}\n\
         #define TUNE_ARENA_BYTES ((size_t){arena_bytes})\n\
         static const tune_place tune_places[] = {{\n{places}    {{0, 0}}}};\n\
         static const tune_step tune_steps[] = {{\n{steps}    {{{place_count}, 0, 0}}}};\n\
         static const tune_entry tune_entries[] = {{\n{entries}}};\n{flow}",
        plan.entries.len()
    )
}

fn entry_row(entry: &Entry, first_prepare: usize) -> String {
    let interface = &entry.interface;
    let ports = [&interface.inputs, &interface.outputs, &interface.constants];
    let sizes = |ports: &Vec<Port>| {
        let sizes: String = ports.iter().map(|port| format!("{}, ", port.bytes())).collect();
        format!("(const size_t[]){{{sizes}0}}")
    };
    let first_run = first_prepare + entry.prepare.len();
    format!(
        "    {{{first_prepare}, {first_run}, {}, {}, {}, {}, (const tune_place[]){{{}{{0, 0}}}}, {}, {}}},\n",
        first_run + entry.run.len(),
        ports.map(|ports| ports.len().to_string()).join(", "),
        interface.layers.len(),
        ports.map(sizes).join(", "),
        entry.constants.iter().map(|it| place(it, &mut Sizes::default())).collect::<String>(),
        entry.kept_bytes,
        entry.setup_bytes,
    )
}

/// What goes to a device's own memory.
pub(super) fn upload_table(plan: &Plan) -> String {
    let rows = plan.entries.iter().enumerate().flat_map(|(index, entry)| {
        entry.uploads.iter().map(move |Upload { from, to, before_call }| {
            format!(
                "    {{{index}, {before_call}, {}, {}, {}}},\n",
                from.start,
                from.len(),
                place(to, &mut Default::default())
            )
        })
    });
    format!(
        "typedef struct {{ int entry; uint32_t before; size_t from, bytes; tune_place to; }} tune_upload;\n\
         static const tune_upload tune_uploads[] = {{\n{}    {{-1}}}};\n",
        rows.collect::<String>()
    )
}

/// Stops a library for a board from being linked for the machine that builds it.
pub(super) fn architecture_check(role: &str, cpu: &Cpu) -> String {
    let architecture = cpu.architecture().name();
    format!(
        "#if !defined(__{architecture}__) && !defined({ANY_HOST})\n\
         #error \"the {role} is {architecture}: it needs a C compiler for that architecture\"\n\
         #endif\n"
    )
}

/// A function gets its public name from the assembler, where no name of a library can clash with
/// one in the runtime.
pub(super) fn export(returns: &str, symbol: &str, parameters: &str, body: &str) -> String {
    let head = format!("TUNE_EXPORT {returns} exported_{symbol}({parameters})");
    format!("{head} __asm__(\"{symbol}\");\n{head} {{ {body}; }}\n")
}

fn exports(plan: &Plan) -> String {
    let mut text = String::new();
    for (returns, name, parameters, body) in [
        ("void *", "create", "int n", "return create_handle(n)"),
        ("void", "destroy", "void *h", "destroy_handle(h)"),
        ("const char *", "error", "void *h", "return last_error_of(h)"),
        ("long", "clamped_indices", "void *h", "return count_clamped_indices(h)"),
    ] {
        text += &export(returns, &format!("{}_{name}", plan.name), parameters, body);
    }
    if plan.entries.iter().any(|entry| entry.flow.is_some()) {
        for (returns, name, parameters, body) in [
            (
                "int",
                "set_shapes",
                "tune_handle *h, const int64_t *const *shapes",
                "return set_handle_shapes(h, shapes)",
            ),
            (
                "const int64_t *",
                "output_shape",
                "tune_handle *h, int output",
                "return h ? output_shape(&h->backend->shapes, output) : NULL",
            ),
            (
                "size_t",
                "output_bytes",
                "tune_handle *h, int output",
                "return h ? output_room(&h->backend->shapes, output) : 0",
            ),
            ("int", "reset", "tune_handle *h", "return h ? reset_state(&h->backend->shapes) : -1"),
        ] {
            text += &export(returns, &format!("{}_{name}", plan.name), parameters, body);
        }
    }
    let constants = "void *h, const void *const *constants";
    let buffers = "void *h, const void *const *in, void *const *out";
    let timed = format!("{buffers}, double *seconds");
    for (index, entry) in plan.entries.iter().enumerate() {
        for (name, parameters, call) in [
            ("set_constants", constants, format!("set_handle_constants(h, {index}, constants)")),
            ("run", buffers, format!("run_entry(h, {index}, in, out, NULL)")),
            ("profile", &timed, format!("run_entry(h, {index}, in, out, seconds)")),
        ] {
            let symbol = format!("{}_{name}", entry.interface.prefix);
            text += &export("int", &symbol, parameters, &format!("return {call}"));
        }
    }
    text
}
