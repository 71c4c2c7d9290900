//! The flags that mend the libraries' errors.

use tune_files::Hint;

use crate::output::note;

pub fn help(hint: Hint) {
    note(format_args!("help: {}", advice(hint)));
}

pub fn advice(hint: Hint) -> String {
    match hint {
        Hint::InputShapes(Some(example)) => {
            return format!(
                "fix it with --input-shapes \"{example}\"\n\
                 help: an extent may be a range such as 1..512, and --dims sets one by its name"
            );
        }
        Hint::Cut(outputs) if !outputs.is_empty() => {
            let names = outputs.join(",");
            let quoted = shlex::try_quote(&names).unwrap_or_default();
            return format!("cut the model there with --model-outputs {quoted}");
        }
        Hint::Cut(_) => "check --model-inputs and --model-outputs",
        Hint::Dims => "check --dims",
        Hint::InputValues => "check --input-values",
        Hint::State => "check --state",
        Hint::MaxExtent => "bound it with --max-extent N, or fix the input with --input-values",
        Hint::InputShapes(None) => "check --input-shapes",
        Hint::Target => "choose with --target; `tune targets` lists them",
        Hint::Device => "name a device that suits it with --device",
        Hint::WithoutGpu => {
            "name a machine that has a GPU with --device, check answers on the CPU with \
             --device emulate, or search without measuring with --estimate"
        }
        Hint::Estimate => "add --estimate to rank by the cost model, or tune on a real device",
        Hint::Task => "--task chooses one task of a library that has several",
        Hint::Dumps => "pass the dumps that define the tasks with --input",
        Hint::Arrays => "pass --inputs FILE.npz or --input NAME=FILE.npy",
        Hint::Calibration => {
            "--calibration FILE.npz gives sample inputs by name, each with one more leading axis"
        }
        Hint::MaxError => "raise --max-error, or leave it out to keep the model's own types",
        Hint::Precision => "check --precision and --weight-precision",
        Hint::Weights => "check --weights",
        Hint::Strict => "tune those tasks, or build without --strict to use default schedules",
        Hint::LogFormat => "choose the format with --format",
        Hint::AnsorSpace => "tune with --space ansor to get programs that TVM can replay",
        Hint::Training => "`tune model train LOG... -o FILE` writes a cost model",
        Hint::CompilerLibrary => "--llvm PATH and --nvrtc PATH name the compilers' libraries",
        Hint::CrossCompiler => "--cross-compiler names another C compiler",
    }
    .to_owned()
}
