mod inputs;
mod logs;
mod replay;
mod spills;
