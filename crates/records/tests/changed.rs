//! A log that is changed while runs append to it.

use std::fs;
use std::path::Path;

use tune_ir::WeightedTask;
use tune_records::{Appender, Device, Line, LogWriter, Trial};
use tune_testing::random_task;

/// Each trial is known by its timestamp.
fn write(writer: &mut LogWriter, numbers: std::ops::Range<u32>) {
    let device = Device::new("board", "llvm -mcpu=carmel -num-cores=8".parse().unwrap());
    for number in numbers {
        let trial = Trial { timestamp: Some(number.into()), ..Trial::default() };
        writer.write(&WeightedTask::new(random_task(1), 1), &device, trial).unwrap();
    }
}

/// The trials from 10 up that follow their definitions. No line may be torn.
fn readable(path: &Path) -> Vec<u32> {
    let (mut labels, mut numbers) = (Vec::new(), Vec::new());
    for line in fs::read_to_string(path).unwrap().lines() {
        match Line::parse(line).unwrap() {
            Line::Task { label, .. } | Line::Device { label, .. } => labels.push(label),
            Line::Trial(it) if labels.contains(&it.task) && labels.contains(&it.device) => {
                numbers.extend(it.trial.timestamp.map(|it| it as u32).filter(|it| *it >= 10))
            }
            _ => {}
        }
    }
    numbers.sort_unstable();
    numbers
}

fn replace(path: &Path, text: &str) {
    fs::remove_file(path).unwrap();
    fs::write(path, text).unwrap();
}

#[test]
fn every_trial_is_kept_once_whatever_happens_to_the_file() {
    let changes: [fn(&Path, &str); 8] = [
        |path, _| fs::remove_file(path).unwrap(),
        |path, _| fs::rename(path, path.with_extension("old")).unwrap(),
        |path, text| replace(path, text),
        |path, text| replace(path, &text[..text.len() - 9]),
        |path, text| replace(path, &text.replace("\"time\":11", "\"time\":1")),
        |path, text| replace(path, text.split_once('\n').unwrap().1),
        |path, _| fs::write(path, "").unwrap(),
        |path, text| fs::write(path, text.replace("\"time\":1", "\"time\":-1")).unwrap(),
    ];
    for (number, change) in changes.iter().enumerate() {
        for last in [14, 16] {
            let folder = tempfile::tempdir().unwrap();
            let path = &folder.path().join("log");
            write(&mut LogWriter::open(path).unwrap(), 0..1);
            let mut writers = [(); 2].map(|()| LogWriter::open(path).unwrap());
            write(&mut writers[0], 10..12);
            write(&mut writers[1], 12..14);
            change(path, &fs::read_to_string(path).unwrap());
            write(&mut writers[1], 14..last);
            for writer in &mut writers {
                writer.finish().unwrap();
            }
            assert_eq!(readable(path), Vec::from_iter(10..last), "change {number}");
        }
    }
}

#[test]
fn a_file_that_is_no_longer_a_log_is_left_alone() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut writer = LogWriter::open(log.path()).unwrap();
    write(&mut writer, 0..1);
    fs::write(log.path(), "notes\n").unwrap();
    assert!(writer.finish().unwrap_err().to_string().contains("no longer a log"));
    assert_eq!(fs::read_to_string(log.path()).unwrap(), "notes\n");
}

#[test]
fn losing_more_than_a_run_keeps_is_an_error() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut appender = Appender::open(log.path()).unwrap();
    appender.rely_on(&format!("{}\n", "x".repeat(1 << 20)).repeat(65));
    fs::remove_file(log.path()).unwrap();
    assert!(appender.finish().unwrap_err().to_string().contains("only its first 64 MiB"));
}
