//! Telling a faster program from a faster moment.
//!
//! A shared or throttled machine runs one program at speeds that differ by more than the gains of
//! tuning, in periods of a tenth of a second and more. So a task's incumbent is timed before and
//! after each batch. Its record is its time in the machine's best period so far, and the times of
//! a slower period are scaled to that one.

/// Timings within this factor of each other show no drift, and are logged as they were measured.
const STEADY: f64 = 1.03;
/// Controls that differ by more than this factor saw the machine change in mid-batch.
const SHIFTED: f64 = 1.12;
/// In a slow period, a challenger must take less than this share of the incumbent's time, and is
/// credited only with the rest of its gain. Such a period also changes which program is faster.
const CLEAR_WIN: f64 = 0.95;
/// In a period this much slower, a margin says too little of the best period to be credited at all.
const CROWDED: f64 = 1.25;

/// Whether the incumbent, timed at `seconds`, shows its record to be from a slow period.
pub(super) fn beats_own_record(record: f64, seconds: f64) -> bool {
    seconds * STEADY < record
}

/// By what factor the machine was slower than at the record, when the incumbent took `seconds`.
pub(super) fn slowdown(record: f64, seconds: f64) -> f64 {
    if seconds > STEADY * record { seconds / record } else { 1.0 }
}

pub(super) fn has_shifted(faster_control: f64, slower_control: f64) -> bool {
    slower_control > SHIFTED * faster_control
}

/// The seconds to log for a challenger that took `challenger` seconds in turn with the
/// `incumbent`, and `first` seconds before that. They are below the `record` only if it won.
pub(super) fn seconds_to_log(record: f64, first: f64, incumbent: f64, challenger: f64) -> f64 {
    let share = challenger / incumbent;
    if share >= 1.0 {
        (challenger / slowdown(record, incumbent)).max(record)
    } else if challenger < record {
        challenger
    } else if first < record {
        first.max(record * share)
    } else if share < CLEAR_WIN && incumbent > CROWDED * record {
        record.next_down()
    } else if share < CLEAR_WIN {
        record * share / CLEAR_WIN
    } else {
        // Scaling on every narrow win would let noise ratchet the record down.
        record
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_lucky_run_cannot_win() {
        assert_eq!(seconds_to_log(10.0, 9.0, 10.0, 11.0), 11.0);
        assert_eq!(seconds_to_log(10.0, 9.0, 9.8, 9.9), 10.0);
    }

    #[test]
    fn a_steady_machine_logs_what_it_measured() {
        assert_eq!(seconds_to_log(10.0, 9.0, 10.1, 9.5), 9.5);
        assert_eq!(slowdown(10.0, 10.2), 1.0);
        assert!(!beats_own_record(10.0, 9.8));
    }

    #[test]
    fn a_slow_spell_hides_no_clear_winner_and_makes_no_narrow_one() {
        assert_eq!(seconds_to_log(10.0, 11.0, 12.0, 10.5), 8.75 / CLEAR_WIN);
        assert_eq!(seconds_to_log(10.0, 18.0, 20.0, 16.0), 10.0_f64.next_down());
        assert_eq!(seconds_to_log(10.0, 18.0, 20.0, 19.8), 10.0);
        assert_eq!(seconds_to_log(10.0, 18.0, 20.0, 24.0), 12.0);
    }
}
