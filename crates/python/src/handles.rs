//! Lends a library's handles to the threads that call it.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use pyo3::Python;
use tune_loader::{Handle, Library};

pub struct Handles {
    library: Arc<Library>,
    threads: Option<usize>,
    task: Option<usize>,
    most: usize,
    shelf: Mutex<Shelf>,
}

struct Shelf {
    process: u32,
    idle: Vec<Handle>,
    lent: usize,
    /// A handle goes straight to the first of these, or the thread that had it would take it again.
    waiting: VecDeque<SyncSender<Handle>>,
}

impl Handles {
    /// More are made as callers need them, while there are cores for them.
    pub fn new(first: Handle, threads: Option<usize>, task: Option<usize>) -> Handles {
        let (library, interface) = (first.library().clone(), first.interface());
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let most = match library.description.threads {
            Some(built) if !interface.has_state && interface.constants.is_empty() => {
                (cores / threads.unwrap_or(built)).max(1)
            }
            // State and constants lie in the handle, and a GPU holds the weights once for each.
            _ => 1,
        };
        let shelf = Shelf {
            process: std::process::id(),
            idle: vec![first],
            lent: 0,
            waiting: VecDeque::new(),
        };
        Handles { library, threads, task, most, shelf: Mutex::new(shelf) }
    }

    /// Only a thread with the GIL takes the lock, so no other holds it when Python forks.
    fn shelf(&self, _: Python<'_>) -> MutexGuard<'_, Shelf> {
        self.shelf.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn borrow<'a>(&'a self, py: Python<'a>) -> Result<Lent<'a>> {
        let mut shelf = self.shelf(py);
        let process = std::process::id();
        if shelf.process != process {
            // The parent's other threads are gone, and with them the handles that they had.
            (shelf.process, shelf.lent) = (process, 0);
            std::mem::forget(std::mem::take(&mut shelf.waiting));
        }
        let handle = if shelf.lent < self.most {
            let create = || Handle::for_task(&self.library, self.threads, self.task);
            let handle = shelf.idle.pop().map_or_else(create, Ok)?;
            shelf.lent += 1;
            handle
        } else {
            let (sender, receiver) = sync_channel(1);
            shelf.waiting.push_back(sender);
            drop(shelf);
            py.detach(move || receiver.recv())?
        };
        Ok(Lent { handle: Some(handle), owner: self, py })
    }
}

pub struct Lent<'a> {
    /// Absent only while it is dropped.
    handle: Option<Handle>,
    owner: &'a Handles,
    py: Python<'a>,
}

impl Deref for Lent<'_> {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        self.handle.as_ref().expect("it is not dropped")
    }
}

impl DerefMut for Lent<'_> {
    fn deref_mut(&mut self) -> &mut Handle {
        self.handle.as_mut().expect("it is not dropped")
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        let Some(handle) = self.handle.take() else { return };
        let mut shelf = self.owner.shelf(self.py);
        match shelf.waiting.pop_front() {
            // A thread that waits does nothing else, so it is there to receive.
            Some(next) => drop(next.send(handle)),
            None => {
                shelf.idle.push(handle);
                shelf.lent = shelf.lent.saturating_sub(1);
            }
        }
    }
}
