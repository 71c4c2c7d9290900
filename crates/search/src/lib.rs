//! Search strategies and the budget between tasks.
