//! The relocations of position-independent code, as the x86-64 and AArch64 ELF ABIs define them.

use object::elf::{self, RelocationType};
use tune_target::Architecture;

/// A jump to a symbol, then the symbol's address, which is also its entry in the offset table.
pub const STUB_BYTES: usize = 16;
const ADDRESS_OFFSET: usize = 8;

#[derive(Clone, Copy)]
pub struct Symbol {
    pub address: i64,
    pub stub: i64,
    /// It is outside the image, so calls go through its stub.
    pub is_far: bool,
}

pub fn write_stub(stub: &mut [u8], address: usize) {
    let jump: [u8; ADDRESS_OFFSET] = match Architecture::HOST {
        // jmp *2(%rip); ud2
        Architecture::X86_64 => [0xff, 0x25, 0x02, 0, 0, 0, 0x0f, 0x0b],
        // ldr x16, .+8; br x16
        _ => [0x50, 0, 0, 0x58, 0, 0x02, 0x1f, 0xd6],
    };
    stub[..ADDRESS_OFFSET].copy_from_slice(&jump);
    stub[ADDRESS_OFFSET..].copy_from_slice(&address.to_le_bytes());
}

/// Patches the start of `field`. Gives nothing for an unknown kind or a value out of range.
pub fn apply(kind: RelocationType, field: &mut [u8], symbol: Symbol, addend: i64) -> Option<()> {
    let Symbol { address, stub, is_far } = symbol;
    let (place, target) = (field.as_ptr().addr() as i64, address + addend);
    let callee = if is_far { stub + addend } else { target };
    let table_entry = stub + ADDRESS_OFFSET as i64 + addend;
    if Architecture::HOST == Architecture::X86_64 {
        return match kind {
            elf::R_X86_64_64 => store(field, target.to_le_bytes()),
            elf::R_X86_64_PC64 => store(field, (target - place).to_le_bytes()),
            elf::R_X86_64_PC32 => store_32(field, target - place),
            elf::R_X86_64_PLT32 => store_32(field, callee - place),
            elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => {
                store_32(field, table_entry - place)
            }
            _ => None,
        };
    }
    match kind {
        elf::R_AARCH64_ABS64 => store(field, target.to_le_bytes()),
        elf::R_AARCH64_PREL64 => store(field, (target - place).to_le_bytes()),
        elf::R_AARCH64_PREL32 => store_32(field, target - place),
        elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26 => {
            insert(field, signed((callee - place) >> 2, 26)?, 0, 26)
        }
        elf::R_AARCH64_ADR_PREL_PG_HI21 => insert_page(field, target, place),
        elf::R_AARCH64_ADR_GOT_PAGE => insert_page(field, table_entry, place),
        elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC => {
            insert_offset(field, target, 0)
        }
        elf::R_AARCH64_LDST16_ABS_LO12_NC => insert_offset(field, target, 1),
        elf::R_AARCH64_LDST32_ABS_LO12_NC => insert_offset(field, target, 2),
        elf::R_AARCH64_LDST64_ABS_LO12_NC => insert_offset(field, target, 3),
        elf::R_AARCH64_LDST128_ABS_LO12_NC => insert_offset(field, target, 4),
        elf::R_AARCH64_LD64_GOT_LO12_NC => insert_offset(field, table_entry, 3),
        _ => None,
    }
}

fn store<const N: usize>(field: &mut [u8], bytes: [u8; N]) -> Option<()> {
    *field.first_chunk_mut()? = bytes;
    Some(())
}

fn store_32(field: &mut [u8], value: i64) -> Option<()> {
    store(field, i32::try_from(value).ok()?.to_le_bytes())
}

fn signed(value: i64, bits: u32) -> Option<i64> {
    matches!(value >> (bits - 1), 0 | -1).then_some(value)
}

/// Puts the low `bits` of `value` into an instruction, from bit `first` up.
fn insert(field: &mut [u8], value: i64, first: u32, bits: u32) -> Option<()> {
    let mask = ((1 << bits) - 1) << first;
    let instruction = u32::from_le_bytes(*field.first_chunk()?);
    store(field, (instruction & !mask | (value as u32) << first & mask).to_le_bytes())
}

fn insert_page(field: &mut [u8], target: i64, place: i64) -> Option<()> {
    let pages = signed((target >> 12) - (place >> 12), 21)?;
    insert(field, pages, 29, 2)?;
    insert(field, pages >> 2, 5, 19)
}

/// The offset within a page, in units of `1 << scale` bytes.
fn insert_offset(field: &mut [u8], target: i64, scale: u32) -> Option<()> {
    insert(field, (target & 0xfff) >> scale, 10, 12)
}
