//! A line of `redis.conf`, split as the server's `sdssplitargs` splits it.

/// What the server makes of a line, and what it loses on the way.
#[derive(Debug, Default, PartialEq)]
pub struct Directive {
    /// In lower case. A comment's starts with `#`.
    pub name: Vec<u8>,
    /// The other words, joined by spaces as a module gets them.
    pub value: Vec<u8>,
    /// The first character that lost the backslash before it, as the `d` of `"\d+"`.
    pub lost_escape: Option<u8>,
}

impl Directive {
    pub fn parse(line: &[u8]) -> Self {
        let (mut directive, mut words) = (Self::default(), Vec::new());
        let mut rest = line.trim_ascii();
        while !rest.is_empty() {
            words.push(directive.take_word(&mut rest));
            rest = rest.trim_ascii_start();
        }
        if let Some((name, values)) = words.split_first() {
            (directive.name, directive.value) = (name.to_ascii_lowercase(), values.join(&b' '));
        }
        directive
    }

    fn take_word(&mut self, line: &mut &[u8]) -> Vec<u8> {
        let (mut word, mut quote) = (Vec::new(), None);
        loop {
            let (byte, rest) = match (quote, *line) {
                (_, []) => return word,
                (None, [blank, ..]) if blank.is_ascii_whitespace() => return word,
                (None, [opening @ (b'"' | b'\''), rest @ ..]) => {
                    quote = Some(*opening);
                    (None, rest)
                }
                (Some(opening), [closing, rest @ ..]) if *closing == opening => {
                    *line = rest;
                    return word;
                }
                (Some(b'\''), [b'\\', b'\'', rest @ ..]) => (Some(b'\''), rest),
                (Some(b'"'), [b'\\', b'x', high, low, rest @ ..]) if hex(*high, *low).is_some() => {
                    (hex(*high, *low), rest)
                }
                (Some(b'"'), [b'\\', escaped, rest @ ..]) => (Some(self.unescape(*escaped)), rest),
                (_, [byte, rest @ ..]) => (Some(*byte), rest),
            };
            word.extend(byte);
            *line = rest;
        }
    }

    fn unescape(&mut self, escaped: u8) -> u8 {
        if !br#"\"nrt"#.contains(&escaped) {
            self.lost_escape.get_or_insert(escaped);
        }
        match escaped {
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'b' => 0x08,
            b'a' => 0x07,
            other => other,
        }
    }
}

fn hex(high: u8, low: u8) -> Option<u8> {
    let digit = |byte| char::from(byte).to_digit(16);
    Some((digit(high)? * 16 + digit(low)?) as u8)
}

/// The line that gives a setting this value, which is printable ASCII.
pub fn render(name: &str, value: &str) -> String {
    let escaped = value.replace('\\', r"\\").replace('"', r#"\""#);
    format!("{name} \"{escaped}\"")
}
