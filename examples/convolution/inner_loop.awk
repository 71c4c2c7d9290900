# Prints the first innermost loop that has a multiply-add, from LLVM IR or from x86 assembly.
/^(loop|\.LBB)/ { loop = "" }
{ loop = loop $0 "\n" }
/br i1|^\tj/ && loop ~ /fmuladd|vfmadd/ && !found++ { printf "%s", loop }
