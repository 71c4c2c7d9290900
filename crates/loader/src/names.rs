//! Matches a caller's named arrays to a library's tensors.

use std::collections::HashMap;

use crate::{Error, Port};

/// An entry point's inputs, its constants or its outputs.
pub struct Ports {
    /// Such as `input`.
    pub role: &'static str,
    pub list: Vec<Port>,
    positions: HashMap<String, usize>,
}

impl Ports {
    pub fn new(role: &'static str, list: &[Port]) -> Ports {
        let numbered = list.iter().enumerate().rev();
        let positions = numbered.map(|(position, port)| (port.name.clone(), position)).collect();
        Ports { role, list: list.to_vec(), positions }
    }

    pub fn position(&self, name: &str) -> Result<usize, Error> {
        self.positions.get(name).copied().ok_or_else(|| {
            let known =
                if self.list.is_empty() { "none".into() } else { Port::listing(&self.list) };
            Error::Argument(format!("the library has no {} {name:?}; it has {known}", self.role))
        })
    }

    /// The values in the library's order, with a gap for each tensor that has none.
    pub fn place<T>(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<Vec<Option<T>>, Error> {
        let mut values: Vec<Option<T>> = self.list.iter().map(|_| None).collect();
        for (name, value) in named {
            let name = name.as_ref();
            if values[self.position(name)?].replace(value).is_some() {
                return Err(Error::Argument(format!("{} {name:?} is given twice", self.role)));
            }
        }
        Ok(values)
    }

    /// The same, where every tensor needs a value.
    pub fn arrange<T>(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<Vec<T>, Error> {
        let values = self.place(named)?;
        if values.iter().any(Option::is_none) {
            let missing = self.list.iter().zip(&values).filter(|(_, value)| value.is_none());
            let missing = Port::listing(missing.map(|(port, _)| port));
            return Err(Error::Argument(format!("no data for {} {missing}", self.role)));
        }
        Ok(values.into_iter().flatten().collect())
    }
}
