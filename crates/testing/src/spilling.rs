//! A GPU's schedule that no rule would make, since it cannot fit its registers.

pub const SQUARE: &str = "task square  input A: float32[512, 8]  input B: float32[8, 256]
    output C[i: 512, j: 256] = sum(k: 8; A[i, k] * B[k, j])";

/// One block of 1,024 threads, each of which has 64 registers and 128 sums.
pub const SPILLING_STEPS: &str = r#"[
    ["CHW", 2, "local"], ["SP", 3, 0, 512, [16], 1], ["SP", 3, 2, 256, [8], 1],
    ["RE", 3, [0, 2, 1, 3]], ["FU", 3, [0, 1]], ["AN", 3, 0, 6], ["AN", 3, 1, 1], ["AN", 3, 2, 1],
    ["CA", 2, 3, 0], ["RE", 2, [2, 0, 1]], ["AN", 2, 1, 1], ["AN", 2, 2, 1]
]"#;
