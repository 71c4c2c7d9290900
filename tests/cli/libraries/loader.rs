//! `tune-loader`, as a Rust user calls it.

use ndarray::{Array1, Array2, arr0, array, s};
use tune_loader::{DType, Error, Model, Options};

use super::varying::folder_with;
use crate::folder::Folder;

const TASKS: &str = "
task scale
  input X: float32[2, 3]
  constant S: float32[3]
  output Y[i: 2, j: 3] = X[i, j] * S[j]
task negate
  input X: int32[2]
  output Y[i: 2] = 0 - X[i]";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("m.tasks", TASKS);
    folder.ok("tune build m.tasks -o libm.so");
    folder
}

fn task(folder: &Folder, number: usize) -> Model {
    let mut options = Options::default();
    (options.task, options.threads) = (Some(number), Some(1));
    Model::load_with(folder.path("libm.so"), &options).unwrap()
}

#[test]
fn arrays_of_any_layout_give_the_right_answer() {
    let mut model = task(&folder(), 0);
    model.set_constants(&[("S", (&array![1f32, 10., 100.]).into())]).unwrap();
    let x = Array2::from_shape_fn((4, 3), |(i, j)| (3 * i + j) as f32);
    for view in
        [x.slice(s![..2, ..]), x.slice(s![..;-2, ..]), x.slice(s![1.., 1..]).reversed_axes()]
    {
        let outputs = model.run(&[("X", view.into())]).unwrap();
        assert_eq!(outputs.get::<f32>("Y").unwrap(), (&view * &array![1., 10., 100.]).into_dyn());
    }
}

#[test]
fn mistakes_name_the_tensor_and_both_forms() {
    let folder = folder();
    let (mut model, pair) = (task(&folder, 1), array![1, -2]);
    assert_eq!(model.inputs()[0].dtype, DType::I32);
    let mut refusal = |inputs: &[_]| model.run(inputs).err().unwrap().to_string();
    let wanted = r#"input "X" must be int32 [2], but it is"#;
    let (floats, longer) = (array![1f64, 2.], Array1::<i32>::zeros(3));
    assert_eq!(refusal(&[("X", (&floats).into())]), format!("{wanted} float64 [2]"));
    assert_eq!(refusal(&[("X", (&longer).into())]), format!("{wanted} int32 [3]"));
    assert!(refusal(&[("x", (&pair).into())]).ends_with(r#"no input "x"; it has "X" (int32 [2])"#));
    assert!(refusal(&[("X", (&pair).into()), ("X", (&pair).into())]).contains("twice"));
    assert!(refusal(&[]).starts_with("no data"));

    let outputs = model.run(&[("X", (&pair).into())]).unwrap();
    assert_eq!(outputs.get::<i32>("Y").unwrap(), array![-1, 2].into_dyn());
    assert_eq!(
        outputs.get::<f32>("Y"),
        Err(Error::Argument(r#"output "Y" is int32, not float32"#.into()))
    );

    let unloaded = |name| Model::load(folder.path(name)).err().unwrap().to_string();
    assert!(unloaded("libm.so").ends_with("libm.so: the library has 2 tasks"));
    assert!(unloaded("m.tasks").contains("m.tasks: this is not a whole shared library"));
}

#[test]
fn a_library_that_was_built_again_is_loaded_again() {
    let folder = folder();
    let old = task(&folder, 1);
    folder.ok("sed -i 's/0 - X/5 - X/' m.tasks; tune build m.tasks -o libm.so");
    for (mut model, wanted) in [(task(&folder, 1), array![4, 3]), (old, array![-1, -2])] {
        let outputs = model.run(&[("X", (&array![1, 2]).into())]).unwrap();
        assert_eq!(outputs.get::<i32>("Y").unwrap(), wanted.into_dyn());
    }
}

#[test]
fn shapes_vary_and_state_leaves_the_inputs() {
    let Some((folder, _)) = folder_with("dense") else { return };
    let gain = arr0(2f32);
    let built = folder.json("tune build dense.onnx --dims rows=1..9 -o libm.so");
    assert!(built["entries"][0]["has_state"].is_null());
    let mut model = Model::load(folder.path("libm.so")).unwrap();
    for rows in [2, 9, 1] {
        let x = Array2::from_shape_fn((rows, 32), |(i, j)| i as f32 - j as f32 / 8.);
        let outputs = model.run(&[("gain", (&gain).into()), ("x", (&x).into())]).unwrap();
        assert_eq!(outputs.get::<f32>("next").unwrap(), x.mapv(|it| it.max(0.)).into_dyn());
    }

    let built = folder.json("tune build dense.onnx --dims rows=3 --state next=x -o libs.so");
    assert_eq!(built["entries"][0]["has_state"], true);
    let mut model = Model::load(folder.path("libs.so")).unwrap();
    model.reset().unwrap();
    let outputs = model.run(&[("gain", (&gain).into())]).unwrap();
    assert_eq!(outputs.get::<f32>("y").unwrap(), Array2::<f32>::zeros((3, 16)).into_dyn());
}
