//! Pages of the docs that are written from the code.

use std::{env, fs};

use crate::environment::repository;

/// Fails unless the file at `path` in this repository holds `text`. With `TUNE_UPDATE_DOCS` set,
/// it is rewritten instead.
#[track_caller]
pub fn assert_page_is(path: &str, text: &str) {
    let file = repository(path);
    let stored = fs::read_to_string(&file).unwrap_or_default();
    if stored == text {
        return;
    }
    if env::var_os("TUNE_UPDATE_DOCS").is_some() {
        // Other tests may be reading the page.
        let draft = file.with_extension("new");
        return fs::write(&draft, text).and_then(|()| fs::rename(&draft, &file)).expect("writable");
    }
    let same = stored.lines().zip(text.lines()).take_while(|(old, new)| old == new).count();
    let [old, new] = [&stored, text].map(|it| it.lines().nth(same).unwrap_or("(the end)"));
    panic!(
        "{path}:{} is out of date, and TUNE_UPDATE_DOCS=1 rewrites it\n- {old}\n+ {new}",
        same + 1
    );
}
