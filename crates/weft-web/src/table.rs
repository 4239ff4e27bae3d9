//! Objects that the runtime knows by number.

use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use weft_ir::{Result, error};

pub struct Table<T> {
    entries: RefCell<FxHashMap<u64, Rc<T>>>,
    count: Cell<u64>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Table { entries: RefCell::default(), count: Cell::new(0) }
    }
}

impl<T> Table<T> {
    /// No number is given twice.
    pub fn add(&self, entry: T) -> u64 {
        self.count.set(self.count.get() + 1);
        self.set(self.count.get(), entry);
        self.count.get()
    }

    pub fn set(&self, number: u64, entry: T) {
        self.share(number, Rc::new(entry));
    }

    pub fn share(&self, number: u64, entry: Rc<T>) {
        // Dropped after the borrow ends, since an entry may free others.
        let _old = self.entries.borrow_mut().insert(number, entry);
    }

    pub fn get(&self, number: u64) -> Result<Rc<T>> {
        self.entries.borrow().get(&number).cloned().ok_or_else(|| error!(Disposed, "it has been disposed"))
    }

    pub fn count(&self) -> usize {
        self.entries.borrow().len()
    }

    pub fn remove(&self, number: u64) -> Option<Rc<T>> {
        self.entries.borrow_mut().remove(&number)
    }
}
