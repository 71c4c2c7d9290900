//! Maps an ELF object into this process, with no LLVM and no linker.

mod imports;
mod relocate;

use std::collections::{BTreeMap, HashMap};
use std::ffi::c_void;
use std::fmt::Display;

use memmap2::{Mmap, MmapMut};
use object::read::elf::{ElfFile64, ElfSection64};
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget,
    SectionIndex, SectionKind, SymbolIndex,
};
use tune_target::Architecture;

use self::relocate::{STUB_BYTES, Symbol};

type Elf<'a> = ElfFile64<'a, LittleEndian>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot load the kernel: {0}")]
pub struct ImageError(String);

fn error(cause: impl Display) -> ImageError {
    ImageError(cause.to_string())
}

/// Executable code and its constants. It may call the C library and its math functions.
#[derive(Debug)]
pub struct Image {
    memory: Mmap,
    offsets: BTreeMap<String, usize>,
}

impl Image {
    pub fn load(object: &[u8]) -> Result<Image, ImageError> {
        // The parser reads headers in place.
        let mut aligned = MmapMut::map_anon(object.len().max(1)).map_err(error)?;
        aligned[..object.len()].copy_from_slice(object);
        let file = Elf::parse(&aligned[..object.len()]).map_err(error)?;
        let expected = match Architecture::HOST {
            Architecture::X86_64 => object::Architecture::X86_64,
            _ => object::Architecture::Aarch64,
        };
        if file.architecture() != expected {
            return Err(error(format!("it is for {:?}, not {expected:?}", file.architecture())));
        }

        let (starts, end) = lay_out(&file)?;
        let mut memory = MmapMut::map_anon(end).map_err(error)?;
        let base = memory.as_ptr().expose_provenance();
        let mut offsets = BTreeMap::new();
        let mut symbols = HashMap::new();
        for symbol in file.symbols() {
            let name = symbol.name().map_err(error)?;
            let address = match symbol.section_index().and_then(|index| starts.get(&index)) {
                Some(start) => {
                    offsets.insert(name.to_string(), start + symbol.address() as usize);
                    base + start + symbol.address() as usize
                }
                None if symbol.is_undefined() && name != "_GLOBAL_OFFSET_TABLE_" => {
                    imports::resolve(name).ok_or_else(|| error(format!("it calls `{name}`")))?
                }
                None => continue,
            };
            let stub = symbol.index().0 * STUB_BYTES;
            relocate::write_stub(&mut memory[stub..][..STUB_BYTES], address);
            let (stub, is_far) = ((base + stub) as i64, symbol.is_undefined());
            symbols.insert(symbol.index(), Symbol { address: address as i64, stub, is_far });
        }

        for section in file.sections() {
            let Some(&start) = starts.get(&section.index()) else { continue };
            let data = section.data().map_err(error)?;
            let bytes = &mut memory[start..][..data.len()];
            bytes.copy_from_slice(data);
            relocate_section(&section, bytes, &symbols)?;
        }
        imports::flush_instructions(&memory);
        Ok(Image { memory: memory.make_exec().map_err(error)?, offsets })
    }

    /// The address of a function, which is valid while the image lives.
    pub(crate) fn symbol(&self, name: &str) -> Option<*const c_void> {
        Some(self.memory.get(*self.offsets.get(name)?..)?.as_ptr().cast())
    }

    /// A function as a kernel, which is valid while the image lives.
    pub fn kernel(&self, name: &str) -> Result<crate::Kernel, ImageError> {
        let address = self.symbol(name).ok_or_else(|| error(format!("it has no `{name}`")))?;
        // SAFETY: the address is not null, and calling the result is itself unsafe.
        Ok(unsafe { std::mem::transmute::<*const c_void, crate::Kernel>(address) })
    }
}

/// Where each section of code or constants starts, after a stub for each symbol, and where all end.
fn lay_out(file: &Elf) -> Result<(HashMap<SectionIndex, usize>, usize), ImageError> {
    let mut end = (file.symbols().count() + 1) * STUB_BYTES;
    let mut starts = HashMap::new();
    for section in file.sections() {
        let name = section.name().map_err(error)?;
        if name.starts_with(".text") || name.starts_with(".rodata") || name.contains(".rel.ro") {
            let start = end.next_multiple_of(section.align().clamp(64, 4096) as usize);
            end = start + section.data().map_err(error)?.len();
            starts.insert(section.index(), start);
        } else if matches!(section.kind(), SectionKind::Data | SectionKind::UninitializedData)
            && section.size() > 0
        {
            return Err(error(format!("it has variables, in {name}")));
        }
    }
    Ok((starts, end))
}

/// `bytes` is the section in its final place.
fn relocate_section(
    section: &ElfSection64<LittleEndian>,
    bytes: &mut [u8],
    symbols: &HashMap<SymbolIndex, Symbol>,
) -> Result<(), ImageError> {
    for (offset, relocation) in section.relocations() {
        let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
            (relocation.target(), relocation.flags())
        else {
            return Err(error("a relocation has no symbol"));
        };
        let symbol = *symbols.get(&symbol).ok_or_else(|| error("a symbol has no place"))?;
        let field = bytes.get_mut(offset as usize..);
        field
            .and_then(|field| relocate::apply(r_type, field, symbol, relocation.addend()))
            .ok_or_else(|| error(format!("relocation {r_type:?} at {offset}")))?;
    }
    Ok(())
}
