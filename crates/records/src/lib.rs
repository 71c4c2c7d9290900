//! The tuning log.
