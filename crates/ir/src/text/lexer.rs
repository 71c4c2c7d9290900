//! Splits a text into tokens, on demand. Line breaks are only spacing.

use std::borrow::Cow;

use super::ParseError;

/// Longer ones come first.
const SYMBOLS: [&str; 29] = [
    "//", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+", "-", "*", "/", "%", "&", "|", "^",
    "~", "!", "<", ">", "=", "(", ")", "[", "]", ",", ":", ";",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    Quoted,
    Number,
    Symbol,
    /// A character that starts no token, or a quote that is not closed.
    Stray,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    /// In bytes from the start of the text.
    pub offset: usize,
}

impl Token<'_> {
    /// Whether it is this symbol, or this word in any letter case.
    pub fn is(&self, spelling: &str) -> bool {
        self.text.eq_ignore_ascii_case(spelling)
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::Quoted)
    }
}

pub(super) fn starts_word(character: char) -> bool {
    character.is_alphabetic() || character == '_'
}

pub(super) fn continues_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '.')
}

#[derive(Clone)]
pub(super) struct Lexer<'a> {
    text: &'a str,
    pub next: Token<'a>,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Lexer<'a> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        Lexer { text, next: token_at(text, 0) }
    }

    pub fn advance(&mut self) -> Token<'a> {
        let following = token_at(self.text, self.next.offset + self.next.text.len());
        std::mem::replace(&mut self.next, following)
    }

    /// The token `distance` places after the next one.
    pub fn ahead(&self, distance: usize) -> Token<'a> {
        let mut lexer = self.clone();
        for _ in 0..distance {
            lexer.advance();
        }
        lexer.next
    }

    pub fn accept(&mut self, spelling: &str) -> bool {
        let is_next = self.next.is(spelling);
        if is_next {
            self.advance();
        }
        is_next
    }

    pub fn expect(&mut self, spelling: &str) -> Result<(), ParseError> {
        if self.accept(spelling) { Ok(()) } else { Err(self.unexpected(&format!("`{spelling}`"))) }
    }

    /// Says whether a list has another item, consuming the comma before it or the closing symbol.
    pub fn continues_list(&mut self, items: usize, close: &str) -> Result<bool, ParseError> {
        if items > 0 && !self.accept(",") && !self.next.is(close) {
            return Err(self.unexpected(&format!("`,` or `{close}`")));
        }
        Ok(!self.accept(close))
    }

    pub fn name(&mut self) -> Result<Cow<'a, str>, ParseError> {
        match self.next.kind {
            Kind::Word => Ok(Cow::Borrowed(self.advance().text)),
            Kind::Quoted => {
                let Token { text, offset, .. } = self.advance();
                let name = unescape(&text[1..text.len() - 1]).map(Cow::Owned);
                name.ok_or_else(|| self.error(offset, r#"the escapes are \\, \", \' and \u{HEX}"#))
            }
            _ => Err(self.unexpected("a name")),
        }
    }

    pub fn number<T: std::str::FromStr>(&mut self, what: &str) -> Result<T, ParseError> {
        let is_number = self.next.kind == Kind::Number;
        let number = self.next.text.replace('_', "").parse().ok().filter(|_| is_number);
        let number = number.ok_or_else(|| self.unexpected(what))?;
        self.advance();
        Ok(number)
    }

    pub fn unexpected(&self, expected: &str) -> ParseError {
        let found = match self.next.kind {
            Kind::End => "the end of the text".into(),
            Kind::Stray if self.next.text.starts_with(['"', '\'']) => "an unclosed quote".into(),
            Kind::Stray => format!("`{}`", self.next.text.escape_debug()),
            _ => format!("`{:.40}`", self.next.text),
        };
        self.error(self.next.offset, format!("expected {expected}, found {found}"))
    }

    pub fn error(&self, offset: usize, cause: impl Into<String>) -> ParseError {
        let before = self.text[..offset].replace("\r\n", "\n");
        let last_line = before.rsplit(['\n', '\r']).next().unwrap_or_default();
        let line = before.split(['\n', '\r']).count();
        ParseError { line, column: last_line.chars().count() + 1, cause: cause.into() }
    }
}

fn token_at(text: &str, offset: usize) -> Token<'_> {
    // A byte order mark in the middle comes from joining files.
    let is_space = |character: char| character.is_whitespace() || character == '\u{feff}';
    let mut rest = text[offset..].trim_start_matches(is_space);
    while rest.starts_with('#') {
        rest = rest.trim_start_matches(|c| c != '\n' && c != '\r').trim_start_matches(is_space);
    }
    let (kind, length) = match rest.chars().next() {
        None => (Kind::End, 0),
        Some(first) if starts_word(first) => {
            (Kind::Word, rest.find(|c| !continues_word(c)).unwrap_or(rest.len()))
        }
        Some('0'..='9' | '.') => (Kind::Number, number_length(rest)),
        Some(quote @ ('"' | '\'')) => {
            quoted_length(rest, quote).map_or((Kind::Stray, 1), |length| (Kind::Quoted, length))
        }
        Some(other) => match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
            Some(symbol) => (Kind::Symbol, symbol.len()),
            None => (Kind::Stray, other.len_utf8()),
        },
    };
    Token { kind, text: &rest[..length], offset: text.len() - rest.len() }
}

/// Letters that follow digits belong to the token, so that `3x3` is refused as a whole.
fn number_length(text: &str) -> usize {
    let is_sign = |at: usize, c: char| matches!(c, '+' | '-') && text[..at].ends_with(['e', 'E']);
    let end = text.char_indices().find(|(at, c)| !continues_word(*c) && !is_sign(*at, *c));
    end.map_or(text.len(), |(at, _)| at)
}

fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut characters = text.char_indices().skip(1);
    loop {
        match characters.next()? {
            (_, '\n' | '\r') => return None,
            (_, '\\') => drop(characters.next()),
            (at, character) if character == quote => return Some(at + 1),
            _ => {}
        }
    }
}

fn unescape(mut text: &str) -> Option<String> {
    let mut result = String::new();
    while let Some((plain, escape)) = text.split_once('\\') {
        result.push_str(plain);
        if let Some(code) = escape.strip_prefix("u{") {
            let (digits, rest) = code.split_once('}')?;
            result.push(char::from_u32(u32::from_str_radix(digits, 16).ok()?)?);
            text = rest;
        } else {
            text = escape.strip_prefix(['\\', '"', '\''])?;
            result.push_str(&escape[..1]);
        }
    }
    Some(result + text)
}
