mod checks;
mod evaluator;
mod index;
mod sizes;
mod tables;
mod text;
