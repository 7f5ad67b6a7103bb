// The calls of the C library that can name a path in the view. This file is included twice: by
// `hooks.rs`, which defines them, and by the build script that links the shared objects.
//
// Each line gives the arguments, and how the path among them is treated. The last argument of `open`
// and `openat` is variadic, which on the supported processors is passed like any other.
path_calls! {
    open(path: Text, flags: c_int, mode: c_uint) -> c_int => open(AT_FDCWD, path, flags);
    open64(path: Text, flags: c_int, mode: c_uint) -> c_int => open(AT_FDCWD, path, flags);
    __open_2(path: Text, flags: c_int) -> c_int => open(AT_FDCWD, path, flags);
    __open64_2(path: Text, flags: c_int) -> c_int => open(AT_FDCWD, path, flags);
    openat(at: c_int, path: Text, flags: c_int, mode: c_uint) -> c_int => open(at, path, flags);
    openat64(at: c_int, path: Text, flags: c_int, mode: c_uint) -> c_int => open(at, path, flags);
    __openat_2(at: c_int, path: Text, flags: c_int) -> c_int => open(at, path, flags);
    __openat64_2(at: c_int, path: Text, flags: c_int) -> c_int => open(at, path, flags);
    fopen(path: Text, mode: Text) -> Any => open(AT_FDCWD, path);
    fopen64(path: Text, mode: Text) -> Any => open(AT_FDCWD, path);

    opendir(path: Text) -> Any => look(path);
    scandir(path: Text, list: Any, filter: Any, order: Any) -> c_int => look(path);
    scandir64(path: Text, list: Any, filter: Any, order: Any) -> c_int => look(path);
    chdir(path: Text) -> c_int => look(path);
    stat(path: Text, found: Any) -> c_int => look(path);
    stat64(path: Text, found: Any) -> c_int => look(path);
    lstat(path: Text, found: Any) -> c_int => look(path);
    lstat64(path: Text, found: Any) -> c_int => look(path);
    fstatat(at: c_int, path: Text, found: Any, flags: c_int) -> c_int => look(path);
    fstatat64(at: c_int, path: Text, found: Any, flags: c_int) -> c_int => look(path);
    statx(at: c_int, path: Text, flags: c_int, mask: c_uint, found: Any) -> c_int => look(path);
    __xstat(form: c_int, path: Text, found: Any) -> c_int => look(path);
    __xstat64(form: c_int, path: Text, found: Any) -> c_int => look(path);
    __lxstat(form: c_int, path: Text, found: Any) -> c_int => look(path);
    __lxstat64(form: c_int, path: Text, found: Any) -> c_int => look(path);
    __fxstatat(form: c_int, at: c_int, path: Text, found: Any, flags: c_int) -> c_int => look(path);
    __fxstatat64(form: c_int, at: c_int, path: Text, found: Any, flags: c_int) -> c_int => look(path);
    access(path: Text, mode: c_int) -> c_int => look(path);
    eaccess(path: Text, mode: c_int) -> c_int => look(path);
    euidaccess(path: Text, mode: c_int) -> c_int => look(path);
    faccessat(at: c_int, path: Text, mode: c_int, flags: c_int) -> c_int => look(path);
    readlink(path: Text, target: Any, size: usize) -> isize => look(path);
    readlinkat(at: c_int, path: Text, target: Any, size: usize) -> isize => look(path);
    __readlink_chk(path: Text, target: Any, size: usize, room: usize) -> isize => look(path);
    getxattr(path: Text, name: Text, value: Any, size: usize) -> isize => look(path);
    lgetxattr(path: Text, name: Text, value: Any, size: usize) -> isize => look(path);
    listxattr(path: Text, names: Any, size: usize) -> isize => look(path);
    llistxattr(path: Text, names: Any, size: usize) -> isize => look(path);

    realpath(path: Text, resolved: Any) -> Any => resolve(path);
    __realpath_chk(path: Text, resolved: Any, room: usize) -> Any => resolve(path);
    canonicalize_file_name(path: Text) -> Any => resolve(path);

    glob(pattern: Text, flags: c_int, on_error: Any, found: Any) -> c_int => glob(pattern, flags, found);
    glob64(pattern: Text, flags: c_int, on_error: Any, found: Any) -> c_int => glob(pattern, flags, found);
}
