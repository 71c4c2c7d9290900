//! Darknet's text and weights, as users bring them.

use std::fs;

use tune_graph::{Network, evaluate_network};
use tune_import::{ImportError, ImportOptions, import_model};
use tune_ir::{Array, DType};

const CLEAN: &str = "[net]
batch=64
width=8
height=8
channels=3

[convolutional]
batch_normalize=1
filters=12
size=3
pad=1
activation=leaky

[yolo]
mask=0,1
anchors=1,2,3,4
classes=1
num=2
";

/// The bias, scale, mean and variance, and the filters.
const FLOATS: usize = 4 * 12 + 12 * 3 * 3 * 3;

fn import(text: &str, weights: Option<&[u8]>) -> Result<Network, ImportError> {
    let folder = tempfile::tempdir().unwrap();
    let (model, file) = (folder.path().join("Model.CFG"), folder.path().join("m.weights"));
    fs::write(&model, text).unwrap();
    let weights = weights.map(|bytes| fs::write(&file, bytes).map(|()| file).unwrap());
    import_model(&model, &ImportOptions { weights, ..Default::default() })
}

fn weights(minor: u8, header_bytes: usize, floats: usize) -> Vec<u8> {
    let mut bytes = vec![0; header_bytes];
    bytes[4] = minor;
    bytes.extend((1..=floats).flat_map(|n| (n as f32).to_le_bytes()));
    bytes
}

#[test]
fn a_cfg_alone_gives_one_image_and_decoded_rows() {
    let network = import(CLEAN, None).unwrap();
    assert_eq!((&*network.inputs[0].name, &*network.inputs[0].shape), ("input", &[1, 3, 8, 8][..]));
    assert_eq!((&*network.outputs[0].name, &*network.outputs[0].shape), ("yolo_1", &[128, 6][..]));
}

#[test]
fn untidy_text_reads_as_clean_text() {
    let untidy = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "  # why\n; and\n\n\t"),
        CLEAN.replace('=', " =\t").replace(',', " ,  ").replace('[', "[ "),
        CLEAN.to_uppercase(),
    ];
    for text in untidy {
        assert_eq!(import(&text, None), import(CLEAN, None), "{text}");
    }
}

#[test]
fn both_header_versions_give_the_same_network() {
    let old = import(CLEAN, Some(&weights(1, 16, FLOATS))).unwrap();
    assert_eq!(old, import(CLEAN, Some(&weights(2, 20, FLOATS))).unwrap());
    assert_ne!(old, import(CLEAN, None).unwrap());
}

#[test]
fn batch_norm_has_darknets_epsilon() {
    let text = "[net]\nwidth=1\nheight=1\nchannels=1\n[conv]\nbatch_normalize=1\nactivation=linear";
    let [bias, scale, mean, variance, filter] = [0.0, 1.0, 0.0, 1e-6, 1.0f32];
    let mut bytes = weights(2, 20, 0);
    bytes.extend([bias, scale, mean, variance, filter].iter().flat_map(|n| n.to_le_bytes()));
    let network = import(text, Some(&bytes)).unwrap();
    let one = Array::from_f64(DType::F32, &[1; 4], [1.0]);
    let got =
        evaluate_network(&network, &vec![0; network.pieces.len()], &[one]).unwrap()[0].f64_at(0);
    assert!((got - 301.511).abs() < 1e-2, "{got}");
}

#[test]
fn weights_of_the_wrong_length_are_named_with_both_lengths() {
    for (floats, length) in [(FLOATS - 1, "m.weights has 1504"), (FLOATS + 1, "m.weights has 1512")]
    {
        let cause = import(CLEAN, Some(&weights(2, 20, floats))).unwrap_err().cause;
        assert!(cause.contains("need 1508 bytes") && cause.contains(length), "{cause}");
    }
    assert!(import(CLEAN, Some(&[0; 7])).unwrap_err().cause.contains("too few for a header"));
}

#[test]
fn bad_text_is_refused_with_its_line() {
    let cases = [
        ("[yolo]", "[lstm]\n[crnn]", "[crnn]: line 15\n  [lstm]: line 14"),
        ("size=3", "size=three", "line 10: `size` has `three`"),
        ("size=3", "size 3", "line 10: `size 3` is neither"),
        ("size=3", "size=3\nsize=5", "lines 10 and 11 give `size` different values"),
        ("size=3", "size=3\nxnor=1", "at line 7: `xnor` is not supported"),
        ("leaky", "stair", "at line 7: the activation `stair`"),
        ("classes=1", "classes=2", "at line 14: 2 anchors and 2 classes need 14 filters"),
        ("[yolo]", "[route]\nlayers=-2", "at line 14: `layers` names layer -2"),
        ("width=8", "", "at line 1: `width` must be given"),
    ];
    for (clean, bad, expected) in cases {
        let cause = import(&CLEAN.replace(clean, bad), None).unwrap_err().cause;
        assert!(cause.contains(expected), "{cause}");
    }
}
