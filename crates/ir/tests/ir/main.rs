mod checks;
mod evaluator;
mod index;
mod text;
