//! Calls the library that `build.rs` made from `dense.tasks`.

use std::ffi::{CStr, c_char, c_int, c_void};

unsafe extern "C" {
    fn dense_create(threads: c_int) -> *mut c_void;
    fn dense_set_constants(layer: *mut c_void, constants: *const *const f32) -> c_int;
    fn dense_run(layer: *mut c_void, inputs: *const *const f32, outputs: *const *mut f32) -> c_int;
    fn dense_error(layer: *const c_void) -> *const c_char;
    fn dense_destroy(layer: *mut c_void);
}

fn main() {
    let (x, w, b) = (vec![0.5; 16 * 256], vec![2.0; 128 * 256], vec![-6.0; 128]);
    let mut y = vec![0.0; 16 * 128];
    // SAFETY: the buffers have the shapes that `dense.h` lists.
    unsafe {
        let layer = dense_create(0);
        let worked = !layer.is_null()
            && dense_set_constants(layer, [w.as_ptr(), b.as_ptr()].as_ptr()) == 0
            && dense_run(layer, [x.as_ptr()].as_ptr(), [y.as_mut_ptr()].as_ptr()) == 0;
        assert!(worked, "{:?}", CStr::from_ptr(dense_error(layer)));
        dense_destroy(layer);
    }
    assert!(y.iter().all(|value| *value == 250.0));
    println!("all {} values are right", y.len());
}
