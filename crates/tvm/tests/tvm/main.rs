mod dumps;
mod logs;
mod node_tables;
