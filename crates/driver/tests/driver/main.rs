mod inputs;
mod logs;
mod replay;
