//! The password and certificates that the SQL driver has taken from a URL and the environment, for
//! other connections to use too. The driver shows them only in a URL of its own.

use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;

pub struct Secrets {
    pub password: String,
    /// The authority, the client's certificate and its key.
    pub files: [Option<String>; 3],
}

impl Secrets {
    /// `options` need a user and a host that are valid in a URL. `names` are the driver's own for
    /// the files.
    pub fn of(options: &impl ConnectOptions, names: [&str; 3]) -> Self {
        let shown = options.to_url_lossy();
        let files = names.map(|wanted| {
            let (_, value) = shown.query_pairs().find(|(name, _)| name == wanted)?;
            Some(value.trim_start_matches("file: ").to_owned())
        });
        let password = percent_decode_str(shown.password().unwrap_or_default());
        Self {
            password: password.decode_utf8_lossy().into_owned(),
            files,
        }
    }
}
