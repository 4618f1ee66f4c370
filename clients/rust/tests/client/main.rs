//! The client against real servers. Two clients stand for two processes: they share nothing.

mod batch;
mod gate;
mod invalidation;
mod loading;
mod local;
mod login;
mod outage;
mod processes;
mod purge;
mod support;
mod topology;
mod waiting;
