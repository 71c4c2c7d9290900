use std::fmt::Write;
use std::path::Path;

use tune_target::{Architecture, Cpu};

use crate::{Image, Llvm};

fn cpu(architecture: Architecture, name: &str) -> Cpu {
    Cpu::named(architecture, name).unwrap()
}

#[test]
fn loaded_code_reaches_its_constants_and_the_c_library() {
    let text = "
        @table = private constant [3 x float] [float 1.5, float 2.5, float 4.0]
        declare float @llvm.sin.f32(float)
        declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
        define float @f(i64 %i, ptr %bytes, double %wide) nounwind {
          %address = getelementptr float, ptr @table, i64 %i
          %entry = load float, ptr %address
          %sine = call float @llvm.sin.f32(float %entry)
          call void @llvm.memset.p0.i64(ptr %bytes, i8 7, i64 %i, i1 false)
          %half = fptrunc double %wide to half
          %doubled = fadd half %half, %half
          %narrow = fpext half %doubled to float
          %sum = fadd float %sine, %narrow
          %result = fmul float %sum, 3.0
          ret float %result
        }";
    // The oldest processor has no instructions for halves.
    let object = Llvm::load(None).unwrap().compile(text, &cpu(Architecture::HOST, "generic"));
    let image = Image::load(&object.unwrap()).unwrap();
    type Function = extern "C" fn(i64, *mut u8, f64) -> f32;
    let function: Function = unsafe { std::mem::transmute(image.symbol("f").unwrap()) };
    let mut bytes = [0; 3];
    assert_eq!(function(2, bytes.as_mut_ptr(), 1.0001), (4f32.sin() + 2.0) * 3.0);
    assert_eq!(bytes, [7, 7, 0]);
    assert!(image.symbol("g").is_none());
}

#[test]
fn twenty_eight_accumulators_stay_in_registers() {
    for (cpu, lanes, rows, columns, stack) in [
        (cpu(Architecture::X86_64, "znver4"), 16, 14, 2, "(%rsp)"),
        (cpu(Architecture::X86_64, "skylake-avx512"), 16, 9, 3, "(%rsp)"),
        (cpu(Architecture::Aarch64, "carmel"), 4, 12, 2, "Reload"),
    ] {
        let text = outer_product(lanes, rows, columns);
        let assembly = Llvm::load(None).unwrap().assembly(&text, &cpu).unwrap();
        let is_fma = |line: &&str| line.contains("vfmadd") || line.contains("fmla");
        let lines: Vec<&str> = assembly.lines().skip_while(|line| !is_fma(line)).collect();
        let body = &lines[..=lines.iter().rposition(is_fma).unwrap()];
        assert_eq!(body.iter().copied().filter(is_fma).count(), rows * columns);
        assert!(
            !body.iter().any(|line| line.contains(stack) || line.contains("[sp")),
            "{assembly}"
        );
    }
}

#[test]
fn a_processor_s_name_brings_no_instruction_set_that_is_not_listed() {
    let text = "
        declare i64 @llvm.ctlz.i64(i64, i1)
        declare <16 x i32> @llvm.ctpop.v16i32(<16 x i32>)
        define i64 @zeros(i64 %x) { %n = call i64 @llvm.ctlz.i64(i64 %x, i1 false)  ret i64 %n }
        define <16 x i32> @ones(<16 x i32> %x) {
          %n = call <16 x i32> @llvm.ctpop.v16i32(<16 x i32> %x)  ret <16 x i32> %n }
        define i32 @add(ptr %p) { %n = atomicrmw add ptr %p, i32 1 monotonic  ret i32 %n }";
    let llvm = Llvm::load(None).unwrap();
    for architecture in [Architecture::X86_64, Architecture::Aarch64] {
        for name in tune_target::cpu_names(architecture) {
            let assembly = llvm.assembly(text, &cpu(architecture, name)).unwrap();
            for unlisted in ["lzcnt", "vpopcnt", "ldadd"] {
                assert!(!assembly.contains(unlisted), "{name} has {unlisted}");
            }
        }
    }
}

fn outer_product(lanes: usize, rows: usize, columns: usize) -> String {
    let v = format!("<{lanes} x float>");
    let fma = format!("@llvm.fma.v{lanes}f32");
    let (mut before, mut body, mut after) = (String::new(), String::new(), String::new());
    for j in 0..columns {
        writeln!(body, "%pb{j} = getelementptr [{columns} x {v}], ptr %b, i64 %k, i64 {j}")
            .unwrap();
        writeln!(body, "%b{j} = load {v}, ptr %pb{j}").unwrap();
    }
    for i in 0..rows {
        body += &format!(
            "%pa{i} = getelementptr [512 x float], ptr %a, i64 {i}, i64 %k
             %s{i} = load float, ptr %pa{i}
             %e{i} = insertelement {v} poison, float %s{i}, i64 0
             %a{i} = shufflevector {v} %e{i}, {v} poison, <{lanes} x i32> zeroinitializer\n"
        );
        for j in 0..columns {
            let n = i * columns + j;
            before += &format!("%c{n} = alloca {v}\nstore {v} zeroinitializer, ptr %c{n}\n");
            body += &format!(
                "%old{n} = load {v}, ptr %c{n}
                 %new{n} = call {v} {fma}({v} %a{i}, {v} %b{j}, {v} %old{n})
                 store {v} %new{n}, ptr %c{n}\n"
            );
            after += &format!(
                "%pc{n} = getelementptr {v}, ptr %c, i64 {n}\nstore {v} %new{n}, ptr %pc{n}\n"
            );
        }
    }
    format!(
        "declare {v} {fma}({v}, {v}, {v})
         define void @f(ptr %a, ptr %b, ptr %c) nounwind {{
         start: {before} br label %loop
         loop: %k = phi i64 [0, %start], [%next, %loop]
         {body} %next = add i64 %k, 1
         %more = icmp slt i64 %next, 512
         br i1 %more, label %loop, label %end
         end: {after} ret void }}"
    )
}

#[test]
fn bad_modules_are_errors_and_the_next_one_compiles() {
    let llvm = Llvm::load(None).unwrap();
    let cpu = cpu(Architecture::X86_64, "x86-64");
    let unselectable = "declare i32 @llvm.x86.sse42.crc32.32.32(i32, i32)
        define i32 @f(i32 %a) { %b = call i32 @llvm.x86.sse42.crc32.32.32(i32 %a, i32 %a) ret i32 %b }";
    for (text, cause) in [
        ("define void @f() { retu }", "kernel:1:"),
        ("define i32 @f() { %a = add i32 %b, 1  %b = add i32 1, 1  ret i32 %a }", "dominate"),
        ("define void @f() { call void asm \"nonsense\", \"\"() ret void }", "nonsense"),
        (unselectable, "Cannot select"),
    ] {
        let error = llvm.compile(text, &cpu).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(llvm.compile("define void @f() { ret void }", &cpu).is_ok());
    }
}

#[test]
fn foreign_objects_and_libraries_are_refused() {
    let llvm = Llvm::load(None).unwrap();
    let refusal = |text, architecture| {
        let object = llvm.compile(text, &cpu(architecture, "generic")).unwrap();
        Image::load(&object).unwrap_err().to_string()
    };
    let calls = "declare void @absent()  define void @f() { call void @absent() ret void }";
    assert!(refusal(calls, Architecture::HOST).contains("`absent`"));
    let other = [Architecture::X86_64, Architecture::Aarch64].into_iter();
    assert!(other.map(|it| refusal(calls, it)).any(|error| error.contains("it is for")));
    assert!(Image::load(b"").is_err());
    for path in ["Cargo.toml", "src", "absent.so"] {
        let error = Llvm::load(Some(Path::new(path))).err().unwrap().to_string();
        assert!(error.contains(path) && error.contains("not a usable libLLVM"), "{error}");
    }
}
