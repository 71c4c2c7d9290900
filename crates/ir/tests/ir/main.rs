mod checks;
mod evaluator;
mod text;
