//! Keeps the password of a store's URL out of error messages, wherever on the command line it was
//! typed.

const HIDDEN: &str = "***";

pub fn without_passwords(text: &str) -> String {
    let typed = std::env::args_os().chain(std::env::var_os("CATRACA_STORE"));
    let mut text = text.to_owned();
    for word in typed {
        let word = word.to_string_lossy();
        if let Some(password) = in_login(&word) {
            text = text.replace(&format!(":{password}@"), &format!(":{HIDDEN}@"));
        }
        for password in in_settings(&word) {
            text = text.replace(
                &format!("password={password}"),
                &format!("password={HIDDEN}"),
            );
        }
    }
    text
}

/// Extracts the password from `SCHEME://USER:PASSWORD@HOST`.
fn in_login(url: &str) -> Option<&str> {
    let (login, _) = url.split_once("://")?.1.rsplit_once('@')?;
    Some(login.split_once(':')?.1)
}

fn in_settings(url: &str) -> impl Iterator<Item = &str> {
    let values = url.split("password=").skip(1);
    values
        .filter_map(|rest| rest.split('&').next())
        .filter(|it| !it.is_empty())
}
