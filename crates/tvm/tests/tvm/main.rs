mod dumps;
