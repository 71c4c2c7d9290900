//! Networks as tasks: operators, folding, fusion, layouts and the memory plan.
