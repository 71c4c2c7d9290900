//! Reads a pickle as plain data. Calls are recorded, never made.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::opcodes::*;

/// Far above the 30 objects of each task of the largest dump.
const MAX_OBJECTS: usize = 10_000_000;
/// A task has a dozen fields. Only this many are searched, since all tasks may share one state.
const MAX_FIELDS: usize = 256;
const NEWEST_PROTOCOL: u64 = 5;

/// Objects refer to each other by position, so sharing and cycles cost nothing.
pub(super) type Id = usize;

pub(super) enum Object<'a> {
    Integer(i64),
    Text(&'a str),
    List(Vec<Id>),
    Tuple(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Global {
        module: &'a str,
        name: &'a str,
    },
    Call {
        function: Id,
        arguments: Id,
        state: Option<Id>,
    },
    /// `None`, a float, bytes or a set: nothing that a task is made of.
    Other,
}

pub(super) struct Pickle<'a> {
    pub objects: Vec<Object<'a>>,
    pub root: Id,
}

impl<'a> Pickle<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Pickle<'a>> {
        match bytes {
            [] => bail!("the file is empty"),
            [PROTO, ..] => {}
            _ => bail!("not a pickle of protocol 2 to 5"),
        }
        let mut machine = Machine { rest: bytes, ..Machine::default() };
        loop {
            let at = bytes.len() - machine.rest.len();
            if let Some(root) = machine.step().with_context(|| format!("at byte {at}"))? {
                return Ok(Pickle { objects: machine.objects, root });
            }
        }
    }

    /// The items of a list or a tuple.
    pub fn items(&self, id: Id) -> Option<&[Id]> {
        match &self.objects[id] {
            Object::List(items) | Object::Tuple(items) => Some(items),
            _ => None,
        }
    }

    /// A string, or TVM's `String` of one.
    pub fn text(&self, id: Id) -> Option<&'a str> {
        let id = match &self.objects[id] {
            Object::Call { arguments, .. } => *self.items(*arguments)?.first()?,
            _ => id,
        };
        if let Object::Text(text) = self.objects[id] { Some(text) } else { None }
    }

    /// The name of an instance's class. TVM passes the class to a function of its own.
    pub fn class(&self, id: Id) -> Option<&'a str> {
        let Object::Call { function, arguments, .. } = &self.objects[id] else { return None };
        let candidates = self.items(*arguments)?.first().into_iter().chain([function]);
        candidates.into_iter().find_map(|id| match self.objects[*id] {
            Object::Global { name, .. } => Some(name),
            _ => None,
        })
    }

    /// An entry of an instance's state.
    pub fn field(&self, id: Id, name: &str) -> Option<Id> {
        let Object::Call { state: Some(state), .. } = &self.objects[id] else { return None };
        let Object::Dict(entries) = &self.objects[*state] else { return None };
        entries
            .chunks_exact(2)
            .take(MAX_FIELDS)
            .find(|entry| self.text(entry[0]) == Some(name))
            .map(|entry| entry[1])
    }
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: BTreeMap<u64, Id>,
}

impl<'a> Machine<'a> {
    /// Runs one opcode, and gives the result after the last.
    fn step(&mut self) -> Result<Option<Id>> {
        let held = self.objects.len() + self.stack.len() + self.marks.len() + self.memo.len();
        ensure!(held <= MAX_OBJECTS, "the pickle has more than {MAX_OBJECTS} objects");
        match self.take(1)?[0] {
            STOP => return self.pop().map(Some),
            PROTO => match self.unsigned(1)? {
                ..=NEWEST_PROTOCOL => {}
                protocol => bail!("unknown pickle protocol {protocol}"),
            },
            FRAME => drop(self.take(8)?),
            MARK => self.marks.push(self.stack.len()),
            MEMOIZE => self.remember(self.memo.len() as u64)?,
            opcode @ (BINPUT | LONG_BINPUT) => {
                let key = self.unsigned(if opcode == BINPUT { 1 } else { 4 })?;
                self.remember(key)?;
            }
            opcode @ (BINGET | LONG_BINGET) => {
                let key = self.unsigned(if opcode == BINGET { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).context("a reference to nothing")?);
            }
            APPEND => self.extend(Some(1))?,
            SETITEM => self.extend(Some(2))?,
            APPENDS | SETITEMS | ADDITEMS => self.extend(None)?,
            BUILD => {
                let (new_state, instance) = (self.pop()?, self.top()?);
                if let Object::Call { state, .. } = &mut self.objects[instance] {
                    *state = Some(new_state);
                }
            }
            opcode => {
                let object = self.object(opcode)?;
                self.stack.push(self.objects.len());
                self.objects.push(object);
            }
        }
        Ok(None)
    }

    fn object(&mut self, opcode: u8) -> Result<Object<'a>> {
        Ok(match opcode {
            NONE | NEWTRUE | NEWFALSE | EMPTY_SET => Object::Other,
            BINFLOAT => self.take(8).map(|_| Object::Other)?,
            SHORT_BINBYTES | LONG1 => self.sized(1).map(|_| Object::Other)?,
            BINBYTES => self.sized(4).map(|_| Object::Other)?,
            BINBYTES8 | BYTEARRAY8 => self.sized(8).map(|_| Object::Other)?,
            BININT1 => Object::Integer(self.unsigned(1)? as i64),
            BININT2 => Object::Integer(self.unsigned(2)? as i64),
            BININT => Object::Integer(i64::from(self.unsigned(4)? as i32)),
            SHORT_BINUNICODE => Object::Text(utf8(self.sized(1)?)?),
            BINUNICODE => Object::Text(utf8(self.sized(4)?)?),
            BINUNICODE8 => Object::Text(utf8(self.sized(8)?)?),
            EMPTY_LIST => Object::List(Vec::new()),
            EMPTY_DICT => Object::Dict(Vec::new()),
            EMPTY_TUPLE => Object::Tuple(Vec::new()),
            TUPLE => Object::Tuple(self.pop_items(None)?),
            TUPLE1..=TUPLE3 => {
                Object::Tuple(self.pop_items(Some(usize::from(opcode - TUPLE1 + 1)))?)
            }
            GLOBAL => Object::Global { module: self.line()?, name: self.line()? },
            STACK_GLOBAL => {
                let (name, module) = (self.pop()?, self.pop()?);
                match (&self.objects[module], &self.objects[name]) {
                    (Object::Text(module), Object::Text(name)) => Object::Global { module, name },
                    _ => bail!("a class without a name"),
                }
            }
            REDUCE | NEWOBJ => {
                Object::Call { arguments: self.pop()?, function: self.pop()?, state: None }
            }
            _ => bail!("opcode {opcode:#04x} is not one that task dumps use"),
        })
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).context("the pickle is cut short")
    }

    fn unsigned(&mut self, bytes: usize) -> Result<u64> {
        Ok(self.take(bytes)?.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)))
    }

    /// Bytes that follow their own count.
    fn sized(&mut self, count_bytes: usize) -> Result<&'a [u8]> {
        let count = self.unsigned(count_bytes)?;
        self.take(count as usize)
    }

    fn line(&mut self) -> Result<&'a str> {
        let length = self.rest.iter().position(|byte| *byte == b'\n').unwrap_or(self.rest.len());
        utf8(&self.take(length + 1)?[..length])
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().context("an opcode lacks its operand")
    }

    fn pop(&mut self) -> Result<Id> {
        self.top().inspect(|_| self.stack.truncate(self.stack.len() - 1))
    }

    /// The top `count` objects, or those since the last mark.
    fn pop_items(&mut self, count: Option<usize>) -> Result<Vec<Id>> {
        let start = match count {
            Some(count) => self.stack.len().checked_sub(count),
            None => self.marks.pop().filter(|mark| *mark <= self.stack.len()),
        };
        Ok(self.stack.split_off(start.context("an opcode lacks its operands")?))
    }

    fn extend(&mut self, count: Option<usize>) -> Result<()> {
        let (added, container) = (self.pop_items(count)?, self.top()?);
        if let Object::List(items) | Object::Dict(items) = &mut self.objects[container] {
            items.extend(added);
        }
        Ok(())
    }

    fn remember(&mut self, key: u64) -> Result<()> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).ok().context("a string is not UTF-8")
}
