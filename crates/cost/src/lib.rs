//! Features of a schedule, an analytic estimate of its time, and boosted trees.
