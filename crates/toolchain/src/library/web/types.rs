//! A module's TypeScript declarations.

use serde_json::json;
use tune_ir::DType;
use tune_loader::{Interface, Port};

use crate::library::Plan;

/// The typed array that holds such elements.
pub fn array_type(dtype: DType) -> &'static str {
    match dtype {
        DType::I8 => "Int8Array",
        DType::Bool | DType::U8 | DType::I4 | DType::U4 => "Uint8Array",
        DType::I16 => "Int16Array",
        DType::U16 | DType::F16 | DType::BF16 => "Uint16Array",
        DType::I32 => "Int32Array",
        DType::U32 => "Uint32Array",
        DType::I64 => "BigInt64Array",
        DType::U64 => "BigUint64Array",
        DType::F32 => "Float32Array",
        DType::F64 => "Float64Array",
    }
}

/// Where a module has several tasks, each of these types is a union.
pub(super) fn print(plan: &Plan) -> String {
    let declare = |name: &str, ports: fn(&Interface) -> &[Port], is_given: bool| {
        let member = |port: &Port| {
            // TypeScript ends a line at these two, even in a string.
            let name = json!(port.name)
                .to_string()
                .replace('\u{2028}', "\\u2028")
                .replace('\u{2029}', "\\u2029");
            let array = array_type(port.dtype);
            let kind = if is_given { format!("{array} | Tensor<{array}>") } else { array.into() };
            format!("  /** {} {} */\n  {name}: {kind};\n", port.dtype, port.spelled_shape())
        };
        let objects = plan.entries.iter().map(|it| {
            format!("{{\n{}}}", ports(&it.interface).iter().map(member).collect::<String>())
        });
        format!("export type {name} = {};\n\n", objects.collect::<Vec<_>>().join(" | "))
    };
    [
        "// Written by tune. Arrays are dense and row-major. A float of 16 bits is given as its bits.\n\n",
        &declare("Inputs", |it| &it.inputs, true),
        &declare("Constants", |it| &it.constants, true),
        &declare("Outputs", |it| &it.outputs, false),
        include_str!("../../../runtime/web/types.d.ts"),
    ]
    .concat()
}
