mod checks;
mod evaluator;
mod index;
mod tables;
mod text;
