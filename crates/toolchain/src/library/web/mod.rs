//! A library as a JavaScript module. The plan goes in as JSON, so users' text is only ever data.

mod engines;
mod entries;
mod types;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde_json::json;
use tune_ir::StableHasher;
use tune_loader::{Description, MODULE_HEAD};

pub use self::engines::{
    WASM_FIRST_PLACE, WASM_MOST_BYTES, wasm_script, webgpu_script, with_wasm_machine,
};
pub use self::types::array_type;
use crate::library::Plan;
use crate::library::plan::Script;
use crate::library::tables::WEIGHTS_FILE;
use crate::llvm::custom_section_head;

pub(super) const MODULE: &str = "module.mjs";
pub(super) const TYPES: &str = "module.d.ts";
pub(super) const MODULE_TYPES: &str = "module.d.mts";
pub(super) const DATA: &str = "module.data";

/// The runtime's files as one, in which each sees what the others export.
fn joined<'a>(files: impl IntoIterator<Item = &'a str>) -> String {
    let lines = files.into_iter().flat_map(|file| file.split_inclusive('\n'));
    let is_import = |line: &&str| line.starts_with("import ") || line.starts_with("/** @import ");
    lines
        .filter(|line| !is_import(line))
        .map(|line| line.strip_prefix("export ").unwrap_or(line))
        .collect()
}

/// `data_name` is what the file with the weights will be called.
pub(super) fn write_files(
    folder: &Path,
    plan: &Plan,
    script: Script,
    data_name: &str,
) -> io::Result<()> {
    let Script { engine, plan: mut tables, code } = script;
    let stamp =
        format!("{:016x}", StableHasher::default().bytes(&code).text(&tables.to_string()).finish());
    let code_bytes = code.len();
    let mut head = code;
    if code_bytes > 0 {
        head.extend(custom_section_head("weights", stamp.len() + plan.weight_bytes));
    }
    head.extend(stamp.as_bytes());
    let mut data = File::create(folder.join(DATA))?;
    data.write_all(&head)?;
    io::copy(&mut File::open(folder.join(WEIGHTS_FILE))?, &mut data)?;
    tables["file"] = json!({
        "name": data_name, "bytes": head.len() + plan.weight_bytes, "codeBytes": code_bytes, "stamp": stamp, "weightsAt": head.len(),
    });

    let description = Description { data_file: Some(data_name.into()), ..plan.description() };
    let in_address = |byte: u8| match byte.is_ascii_alphanumeric() || b"._-".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let common = [
        include_str!("../../../runtime/web/tensors.mjs"),
        include_str!("../../../runtime/web/model.mjs"),
    ];
    let module = format!(
        r#"{MODULE_HEAD}{description};
const plan = {tables};

{runtime}
export function create(options = {{}}) {{
  const source = options.source ?? new URL("./{address}", import.meta.url);
  return openModel(description, plan, {{ ...options, source }}, () => prepareEngine(description, plan, options));
}}
"#,
        description = serde_json::to_string(&description)?,
        runtime = joined(common.iter().chain(engine).copied()),
        address = data_name.bytes().map(in_address).collect::<String>(),
    );
    fs::write(folder.join(MODULE), module)?;
    [TYPES, MODULE_TYPES]
        .iter()
        .try_for_each(|name| fs::write(folder.join(name), types::print(plan)))
}
