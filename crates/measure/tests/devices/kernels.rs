//! A matrix-vector product, with places to plant a fault.

use std::sync::Arc;

use tune_backend::Compiled;
use tune_codegen::{Call, Launch, Manifest, Role, Storage};
use tune_fleet::Subject;
use tune_ir::Task;
use tune_target::Cpu;
use tune_toolchain::Llvm;

pub const ROWS: usize = 301;
pub const COLUMNS: usize = 100;

#[derive(Clone, Copy)]
pub struct Product {
    /// A function of the sum, by its name in tasks and in LLVM.
    pub function: (&'static str, &'static str),
    pub rows: usize,
    pub columns: usize,
    pub backwards: bool,
    /// Instructions that follow each row. They see `%i`, `%w`, `%x`, `%y`, `%to` and `%scratch`.
    pub after_row: &'static str,
}

pub const RIGHT: Product = Product {
    function: ("abs", "fabs"),
    rows: ROWS,
    columns: COLUMNS,
    backwards: false,
    after_row: "",
};

impl Product {
    pub fn task(&self) -> Task {
        let function = self.function.0;
        let text = format!(
            "task product  constant w: float32[{ROWS}, {COLUMNS}]  input x: float32[{COLUMNS}]
             t[i: {ROWS}] = sum(k: {COLUMNS}; w[i, k] * x[k])
             output y[i: {ROWS}] = {function}(t[i])"
        );
        text.parse().unwrap()
    }

    pub fn subject(&self) -> Subject {
        Subject::new(Arc::new(self.task()), self.compile(), 0)
    }

    pub fn compile(&self) -> Compiled {
        let Product { function: (_, function), columns, after_row, .. } = *self;
        let order =
            if self.backwards { format!("sub i64 {}", columns - 1) } else { "add i64 0".into() };
        let text = format!(
            "declare float @llvm.{function}.f32(float)
             declare i32 @raise(i32)
             declare void @abort()
             declare ptr @malloc(i64)
             declare i32 @dup(i32)
             define void @product(ptr %buffers, ptr %scratch, i64 %begin, i64 %end) nounwind {{
             start:
               %all = load [3 x ptr], ptr %buffers
               %w = extractvalue [3 x ptr] %all, 0
               %x = extractvalue [3 x ptr] %all, 1
               %y = extractvalue [3 x ptr] %all, 2
               br label %row
             row:
               %i = phi i64 [%begin, %start], [%next_i, %next_row]
               br label %term
             term:
               %step = phi i64 [0, %row], [%next_step, %term]
               %before = phi float [0.0, %row], [%sum, %term]
               %k = {order}, %step
               %at_w = getelementptr [{COLUMNS} x float], ptr %w, i64 %i, i64 %k
               %at_x = getelementptr float, ptr %x, i64 %k
               %a = load float, ptr %at_w
               %b = load float, ptr %at_x
               %product = fmul float %a, %b
               %sum = fadd float %before, %product
               %next_step = add i64 %step, 1
               %more_terms = icmp slt i64 %next_step, {columns}
               br i1 %more_terms, label %term, label %store
             store:
               %result = call float @llvm.{function}.f32(float %sum)
               %to = getelementptr float, ptr %y, i64 %i
               store float %result, ptr %to
               {after_row}
               br label %next_row
             next_row:
               %next_i = add i64 %i, 1
               %more_rows = icmp slt i64 %next_i, %end
               br i1 %more_rows, label %row, label %done
             done:
               ret void
             }}"
        );
        let argument =
            |(position, elements)| Storage { bytes: 4 * elements, role: Role::Argument(position) };
        let launch = Launch::Cpu { items: self.rows as u64, scratch_bytes: 64 };
        let manifest = Manifest {
            buffers: [(0, ROWS * COLUMNS), (1, COLUMNS), (2, ROWS)].map(argument).into(),
            prepare: Vec::new(),
            run: vec![Call {
                symbol: "product".into(),
                buffers: vec![0, 1, 2],
                sizes: Vec::new(),
                launch,
            }],
            scaling: None,
        };
        Compiled { manifest, code: Llvm::load(None).unwrap().compile(&text, &Cpu::host()).unwrap() }
    }
}
