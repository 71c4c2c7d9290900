//! Expressions as C and WGSL spell them, with only the parentheses that they need.

use std::fmt;

/// How tightly an expression binds, loosest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Choice,
    Or,
    And,
    Comparison,
    Sum,
    Product,
    Unary,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Text {
    text: String,
    level: Level,
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Text {
    /// A name, a literal, a call, or anything else that binds as tightly as a unary operator.
    pub fn tight(text: impl ToString) -> Text {
        Text { text: text.to_string(), level: Level::Unary }
    }

    pub fn at(&self, level: Level) -> String {
        if self.level >= level { self.text.clone() } else { format!("({})", self.text) }
    }

    /// A left-associative operator.
    pub fn infix(&self, operator: &str, level: Level, right: &Text) -> Text {
        let is_bare = |side: &Text, is_left: bool| {
            side.level > level || (side.level == level && is_left && level != Level::Comparison)
        };
        let [left, right] = [(self, true), (right, false)].map(|(side, is_left)| {
            if is_bare(side, is_left) { side.text.clone() } else { format!("({side})") }
        });
        Text { text: format!("{left} {operator} {right}"), level }
    }

    pub fn prefixed(&self, operator: &str) -> Text {
        Text::tight(format!("{operator}{}", self.at(Level::Unary)))
    }

    pub fn and(&self, right: &Text) -> Text {
        self.infix("&&", Level::And, right)
    }

    pub fn choose(&self, then: &Text, otherwise: &Text) -> Text {
        let text = format!("{} ? {} : {otherwise}", self.at(Level::Or), then.at(Level::Or));
        Text { text, level: Level::Choice }
    }
}
