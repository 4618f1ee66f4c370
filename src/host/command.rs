//! A command's description, and its registration: flags, keys, ACL categories and docs.

use std::{
    ffi::{CStr, CString, c_char},
    mem, ptr,
};

use redis_module::raw::{
    self, RedisModuleCmdFunc, RedisModuleCommand, RedisModuleCommandArg,
    RedisModuleCommandHistoryEntry, RedisModuleCommandInfo, RedisModuleCommandInfoVersion,
    RedisModuleCommandKeySpec,
};

use super::{Module, OK, Server, callbacks::on_command, server::one_line};

pub struct Command<Run> {
    pub name: &'static str,
    pub subcommand: Option<&'static str>,
    pub summary: &'static str,
    pub flags: &'static CStr,
    pub categories: &'static CStr,
    pub keys: Keys,
    pub params: &'static [Param],
    pub run: Run,
}

impl<Run> Command<Run> {
    /// How many words name the command.
    pub const fn words(&self) -> usize {
        if self.subcommand.is_some() { 2 } else { 1 }
    }
}

/// Which arguments are keys, and what the command does to them, as key spec flags.
#[derive(Clone, Copy)]
pub enum Keys {
    None,
    First(u32),
    All(u32),
    /// The first argument says how many follow.
    Counted(u32),
}

impl Keys {
    pub const READ: u32 = raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS;
    pub const WRITE: u32 = raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE;
    pub const READ_WRITE: u32 = Self::WRITE | raw::REDISMODULE_CMD_KEY_ACCESS;
    /// The argument only routes the command, and needs no permission.
    pub const ROUTE: u32 = raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_NOT_KEY;
    pub const DELETE: u32 = raw::REDISMODULE_CMD_KEY_RM | raw::REDISMODULE_CMD_KEY_DELETE;

    pub(super) fn flags(self) -> u32 {
        match self {
            Self::None => 0,
            Self::First(flags) | Self::All(flags) | Self::Counted(flags) => flags,
        }
    }

    fn spec(self) -> RedisModuleCommandKeySpec {
        // SAFETY: all zeroes is valid for this C struct, and is how a list of them ends.
        let mut spec: RedisModuleCommandKeySpec = unsafe { mem::zeroed() };
        spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
        match self {
            Self::None => return spec,
            Self::First(_) => spec.fk.range.keystep = 1,
            Self::All(_) => (spec.fk.range.lastkey, spec.fk.range.keystep) = (-1, 1),
            Self::Counted(_) => {
                spec.find_keys_type =
                    raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_KEYNUM;
                (spec.fk.keynum.firstkey, spec.fk.keynum.keystep) = (1, 1);
            }
        }
        spec.flags = self.flags().into();
        spec.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
        spec.bs.index.pos = 1;
        spec
    }
}

/// An argument, as `COMMAND DOCS` describes it.
#[derive(Clone, Copy)]
pub struct Param {
    pub name: &'static str,
    pub kind: ParamKind,
    pub token: Option<&'static str>,
    pub optional: bool,
    pub repeats: bool,
}

#[derive(Clone, Copy)]
pub enum ParamKind {
    Key,
    Text,
    Integer,
    Number,
    /// The token alone.
    Flag,
    OneOf(&'static [Param]),
    Block(&'static [Param]),
}

/// Owns what the C descriptions point to, until the server has copied them.
#[derive(Default)]
struct Arena {
    strings: Vec<CString>,
    lists: Vec<Vec<RedisModuleCommandArg>>,
}

impl Arena {
    fn text(&mut self, text: &str) -> *const c_char {
        self.strings.push(one_line(text));
        self.strings[self.strings.len() - 1].as_ptr()
    }

    fn params(&mut self, params: &[Param]) -> *mut RedisModuleCommandArg {
        if params.is_empty() {
            return ptr::null_mut();
        }
        // SAFETY: all zeroes is valid for this C struct, and is how a list of them ends.
        let mut list: Vec<RedisModuleCommandArg> = vec![unsafe { mem::zeroed() }; params.len() + 1];
        for (arg, param) in list.iter_mut().zip(params) {
            let (kind, inner): (_, &[Param]) = match param.kind {
                ParamKind::Key => (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY, &[]),
                ParamKind::Text => (
                    raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING,
                    &[],
                ),
                ParamKind::Integer => (
                    raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER,
                    &[],
                ),
                ParamKind::Number => (
                    raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_DOUBLE,
                    &[],
                ),
                ParamKind::Flag => (
                    raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN,
                    &[],
                ),
                ParamKind::OneOf(inner) => (
                    raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF,
                    inner,
                ),
                ParamKind::Block(inner) => (
                    raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK,
                    inner,
                ),
            };
            arg.name = self.text(param.name);
            arg.type_ = kind;
            arg.key_spec_index = if matches!(param.kind, ParamKind::Key) {
                0
            } else {
                -1
            };
            arg.token = param.token.map_or(ptr::null(), |token| self.text(token));
            arg.flags = (u32::from(param.optional) * raw::REDISMODULE_CMD_ARG_OPTIONAL
                + u32::from(param.repeats) * raw::REDISMODULE_CMD_ARG_MULTIPLE)
                as i32;
            arg.subargs = self.params(inner);
        }
        let first = list.as_mut_ptr();
        self.lists.push(list);
        first
    }
}

pub(super) fn register<M: Module>(server: &Server) -> bool {
    macro_rules! entry_points {
        ($($row:literal)*) => { [$(Some(on_command::<M, $row>)),*] };
    }
    let entry_points: [RedisModuleCmdFunc; 40] = entry_points!(
        0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35
        36 37 38 39
    );
    assert!(
        M::COMMANDS.len() <= entry_points.len(),
        "each command needs an entry point"
    );
    M::COMMANDS
        .iter()
        .zip(entry_points)
        .all(|(command, entry_point)| {
            create(server, command, entry_point).is_some_and(|created| describe(created, command))
        })
}

fn create<Run>(
    server: &Server,
    command: &Command<Run>,
    entry_point: RedisModuleCmdFunc,
) -> Option<*mut RedisModuleCommand> {
    let (context, name, flags) = (
        server.context,
        one_line(command.name),
        command.flags.as_ptr(),
    );
    // SAFETY: the context is the loading one, the server copies each string, and a parent is
    // checked for null before use.
    unsafe {
        let find = |name: &CStr| {
            Some(api!(RedisModule_GetCommand)(context, name.as_ptr()))
                .filter(|found| !found.is_null())
        };
        let add = |entry_point, flags| {
            api!(RedisModule_CreateCommand)(context, name.as_ptr(), entry_point, flags, 0, 0, 0)
                == OK
        };
        let Some(subcommand) = command.subcommand else {
            return add(entry_point, flags).then(|| find(&name))?;
        };
        let parent = find(&name).or_else(|| add(None, c"".as_ptr()).then(|| find(&name))?)?;
        api!(RedisModule_CreateSubcommand)(
            parent,
            one_line(subcommand).as_ptr(),
            entry_point,
            flags,
            0,
            0,
            0,
        );
        find(&one_line(&format!("{}|{subcommand}", command.name)))
    }
}

fn describe<Run>(created: *mut RedisModuleCommand, command: &Command<Run>) -> bool {
    let version = RedisModuleCommandInfoVersion {
        version: 1,
        sizeof_historyentry: size_of::<RedisModuleCommandHistoryEntry>(),
        sizeof_keyspec: size_of::<RedisModuleCommandKeySpec>(),
        sizeof_arg: size_of::<RedisModuleCommandArg>(),
    };
    let has_keys = !matches!(command.keys, Keys::None);
    let mut key_specs = [command.keys.spec(), Keys::None.spec()];
    let mut arena = Arena::default();
    let info = RedisModuleCommandInfo {
        version: &version,
        summary: arena.text(command.summary),
        complexity: ptr::null(),
        since: ptr::null(),
        history: ptr::null_mut(),
        tips: ptr::null(),
        // Only what the server needs to find keys. The module's own error can name what is missing.
        arity: -((command.words() + usize::from(has_keys)) as i32),
        key_specs: if has_keys {
            key_specs.as_mut_ptr()
        } else {
            ptr::null_mut()
        },
        args: arena.params(command.params),
    };
    // SAFETY: the command exists, and all that `info` points to outlives the call, which copies it.
    unsafe {
        api!(RedisModule_SetCommandInfo)(created, &info) == OK
            && raw::RedisModule_SetCommandACLCategories
                .is_none_or(|set| set(created, command.categories.as_ptr()) == OK)
    }
}
