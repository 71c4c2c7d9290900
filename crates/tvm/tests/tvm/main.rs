mod dumps;
mod node_tables;
