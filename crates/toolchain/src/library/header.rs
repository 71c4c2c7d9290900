//! A library's header, and the names in it.

use crate::library::{Plan, Runtime};
use tune_loader::{Interface, Port};

/// Words of C and C++, and names that their usual headers define, which cannot name a type.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch \
    char class compl concept const consteval constexpr constinit const_cast continue decltype \
    default delete do double dynamic_cast else enum explicit export extern false float for friend \
    goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq \
    private protected public register reinterpret_cast requires restrict return short signed \
    sizeof static static_assert static_cast struct switch template this thread_local throw true \
    try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while \
    xor xor_eq linux unix main std size_t NULL pthread timer thrd tss memfd epoll tune_pool";

/// The name of the library whose file has this stem.
pub(super) fn identifier(stem: &str) -> String {
    let stem = stem.strip_prefix("lib").filter(|rest| !rest.is_empty()).unwrap_or(stem);
    let name: String =
        stem.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    match name.chars().next() {
        Some('0'..='9') | None => format!("_{name}"),
        Some(_) if RESERVED.split(' ').any(|word| word == name) => format!("{name}_"),
        Some(_) => name,
    }
}

/// Users' text in quotes, with nothing that could end a comment, start one or join lines.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '*' | '?' | '\\' | '"' => format!("\\x{:02x}", c as u32),
        ' '..='~' => c.to_string(),
        _ => c.escape_unicode().to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn port_line(kind: &str, position: usize, port: &Port) -> String {
    let (Port { name, dtype, quantization, .. }, shape) = (port, port.spelled_shape());
    let quantization = quantization.map_or(String::new(), |(scale, zero_point)| {
        format!(", scale {scale:e}, zero point {zero_point}")
    });
    format!(" *   {kind}[{position}]: {} {dtype} {shape}{quantization}\n", quoted(name))
}

fn dynamic_functions(name: &str) -> String {
    format!("/* Buffers are dense at each run's shapes, and the _BYTES above are the largest sizes. An output whose
 * shape depends on data or on state needs all of those. A call that fails leaves the shapes and the
 * state as they were. */

/* Before a run, where the inputs' shapes vary: the extents of each input. They hold until the next
 * call. An input of a fixed shape may have NULL. */
int {name}_set_shapes({name} *, const int64_t *const *input_shapes);
/* The bytes that an output's buffer needs at those shapes. 0 if there is no such output. */
size_t {name}_output_bytes(const {name} *, int output);
/* An output's extents in the last run that succeeded. NULL if there is no such output. */
const int64_t *{name}_output_shape(const {name} *, int output);
/* Returns the state to its start. */
int {name}_reset({name} *);

")
}

fn entry_point(name: &str, interface: &Interface) -> String {
    let Interface { prefix, task, inputs, constants, outputs, layers, .. } = interface;
    let title = match (task, layers.first()) {
        (Some(task), Some(layer)) => format!("Task {task}, {}", quoted(&layer.task_name)),
        _ => "The network".to_owned(),
    };
    let macros = prefix.to_ascii_uppercase();
    let (mut listing, mut sizes) = (String::new(), String::new());
    for (kind, ports) in [("input", inputs), ("constant", constants), ("output", outputs)] {
        let stem = format!("{macros}_{}", kind.to_ascii_uppercase());
        sizes += &format!("#define {stem}S {}\n", ports.len());
        for (position, port) in ports.iter().enumerate() {
            listing += &port_line(&format!("{kind}s"), position, port);
            sizes += &format!("#define {stem}_{position}_BYTES {}\n", port.bytes());
        }
    }
    let layers = layers.len();
    let dynamic = if interface.is_dynamic { dynamic_functions(name) } else { String::new() };
    format!(
        "/* {title}:
{listing} */
{sizes}#define {macros}_LAYERS {layers}

/* Copies and packs the constants. If there are any, call it before the first run. */
int {prefix}_set_constants({name} *, const void *const *constants);
int {prefix}_run({name} *, const void *const *inputs, void *const *outputs);
/* Runs, and writes the seconds that each of the {macros}_LAYERS layers took. */
int {prefix}_profile({name} *, const void *const *inputs, void *const *outputs, double *seconds);

{dynamic}"
    )
}

pub(super) fn print_header(plan: &Plan, runtime: &Runtime) -> String {
    let Plan { name, target, threads, entries, .. } = plan;
    let threads = threads.unwrap_or(0);
    let entry_points: String =
        entries.iter().map(|entry| entry_point(name, &entry.interface)).collect();
    format!(
        r#"/* Written by tune for the target {target}.
 *
 * Buffers are the caller's: dense, row-major, in host memory, and aligned for their elements. An
 * output may be the same buffer as an input. A handle serves one call at a time, and separate
 * handles run concurrently. Functions that return int return 0 on success. */
#ifndef TUNE_LIBRARY_{name}_H
#define TUNE_LIBRARY_{name}_H

{includes}#ifdef __cplusplus
extern "C" {{
#endif

typedef struct {name} {name};

/* With 0, uses the threads it was built for ({threads}). Returns NULL on failure. */
{name} *{name}_create(int threads);
void {name}_destroy({name} *);
/* Why the handle's last failed call failed. With NULL, why this thread's last create did. */
const char *{name}_error(const {name} *);
/* How many indices the last run found out of range and clamped, such as token ids past the end of
 * a table. Returns -1 on failure. */
long {name}_clamped_indices({name} *);

{entry_points}{declarations}#ifdef __cplusplus
}}
#endif

#endif
"#,
        target = quoted(target),
        declarations = runtime.declarations,
        includes = if entries.iter().any(|it| it.interface.is_dynamic) {
            "#include <stddef.h>\n#include <stdint.h>\n\n"
        } else {
            ""
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_names_become_identifiers() {
        let cases = [
            ("libconv", "conv"),
            ("resnet-50.v2", "resnet_50_v2"),
            ("lib3d", "_3d"),
            ("lib", "lib"),
            ("libclass", "class_"),
            ("libé $(x)", "____x_"),
        ];
        for (stem, name) in cases {
            assert_eq!(identifier(stem), name);
        }
    }

    #[test]
    fn text_cannot_leave_its_comment() {
        assert_eq!(quoted("a/b:0"), r#""a/b:0""#);
        assert_eq!(quoted("*/\n??/\\"), r#""\x2a/\u{a}\x3f\x3f/\x5c""#);
    }
}
