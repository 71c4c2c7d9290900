/* The stand-in's machine code is this mark, and then CUDA C that ends with a zero byte. */
#define IMAGE_MARK "CUDA C for the stand-in driver\n"
