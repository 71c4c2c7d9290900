mod inputs;
mod logs;
