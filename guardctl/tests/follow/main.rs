//! The real `guardctl follow`, on real PostgreSQL and MySQL.

mod changes;
mod faults;
mod mysql;
mod postgres;
mod rules;
mod scene;
mod starting;
#[path = "../support/mod.rs"]
mod support;

/// Makes a test of each function for each database.
#[macro_export]
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            #[ignore = "needs scripts/with-databases"]
            fn on_postgres() {
                super::$test($crate::scene::Kind::Postgres);
            }

            #[test]
            #[ignore = "needs scripts/with-databases"]
            fn on_mysql() {
                super::$test($crate::scene::Kind::MySql);
            }
        }
    )*};
}
