"""What a tool can do to sockets and processes. Each test aims at its own."""

import os
import socket
import struct
import tempfile
import uuid

import pytest

from support.hosted import need
from toolhost.launcher import syscalls
from toolhost.sandbox import landlock_rules, seccomp

NUMBERS = syscalls.numbers_for(syscalls.MACHINE)


def abi(host):
    return min(host.machine.abi, landlock_rules.abi_version())


def syscall(name, *arguments):
    """A statement that fails if the call is reported absent."""
    call = f"ctypes.CDLL(None, use_errno=True).syscall({NUMBERS[name]}, *{arguments})"
    return f"{call}; ctypes.get_errno() == 38 and os.close(-1)"


@pytest.fixture
def ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        yield one.getsockname(), other.getsockname()


def ways_to(address):
    return [
        f"socket().connect({address})",
        f"socket(type=SOCK_DGRAM).sendto(b'x', {address})",
        f"socket(proto=262).connect({address})",  # MPTCP
        f"socket().sendto(b'x', MSG_FASTOPEN, {address})",
    ]


def test_the_network_is_open_until_one_line_closes_it(anywhere, ports):
    ways = ways_to(ports[0])
    assert anywhere.possible_in_python(*ways[:2], "if_nameindex()") == [*ways[:2], "if_nameindex()"]
    anywhere.policy("network: {enabled: false}")
    assert anywhere.possible_in_python(*ways, "socket(AF_INET6)", "socket(AF_PACKET, SOCK_RAW)") == []


def test_a_list_of_ports_opens_those_or_nothing(anywhere, ports):
    anywhere.policy(f"network: {{connect_tcp: [{ports[0][1]}]}}")
    listed = ways_to(ports[0])[0]
    possible = anywhere.possible_in_python(listed, *ways_to(ports[1]), "socket().bind(('127.0.0.1', 0))")
    assert possible == ([listed] if abi(anywhere) >= landlock_rules.PORTS_ABI else [])


def test_other_programs_sockets_are_closed_even_in_the_project(anywhere):
    names = [f"{anywhere.root}/outside", f"{anywhere.project}/inside", f"\0{uuid.uuid4()}"]
    servers = [socket.socket(socket.AF_UNIX) for _ in names] + [socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)]
    for server, name in zip(servers, [*names, f"{anywhere.root}/datagrams"], strict=True):
        server.bind(name)
    for server in servers[:-1]:
        server.listen()
    attempts = [f"socket(AF_UNIX).connect({name!r})" for name in names]
    attempts += [f"socketpair(type={kind})[0].sendto(b'x', '../datagrams')" for kind in ("SOCK_DGRAM", "SOCK_RAW")]
    own = "s = socket(AF_UNIX); s.bind('own'); s.listen(); socket(AF_UNIX).connect('own')"
    modern = abi(anywhere) >= landlock_rules.UNIX_ABI
    assert anywhere.possible_in_python(*attempts, "socketpair()", own) == ["socketpair()", *[own] * modern]
    anywhere.policy(f"network:\n  unix: [{names[0]}]")
    assert anywhere.possible_in_python(*attempts) == attempts[:modern]
    for server in servers:
        server.close()


def test_other_processes_are_out_of_reach(anywhere):
    with anywhere.spawn_outside("setsid", "sleep", "600") as victim:
        try:
            pid = victim.pid
            denied = [f"os.kill({pid}, 15)", f"os.killpg({pid}, 15)", f"open('/proc/{pid}/environ').read()"]
            # pidfd_send_signal and pidfd_open, which not every build of Python has.
            by_pidfd = f"call = ctypes.CDLL(None).syscall; call(424, call(434, {pid}, 0), 15, 0, 0) and os.close(-1)"
            denied += [by_pidfd, f"open('/proc/{pid}/mem')"]
            denied += [f"resource.prlimit({pid}, resource.RLIMIT_NOFILE, (1, 1))"]
            denied += [f"open('/proc/{anywhere.process.pid}/environ').read()"]
            owner = f"r, w = os.pipe(); fcntl.fcntl(r, fcntl.F_SETOWN, {pid})"
            owner += "; fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC)"
            anywhere.possible_in_python(f"{owner}; os.write(w, b'x')")
            assert anywhere.possible_in_python(*denied) == [] and victim.poll() is None
        finally:
            victim.kill()


def test_a_tool_signals_its_own_processes(anywhere):
    script = "sleep 600 & kill $!; wait $! || echo $?; set -m; sleep 600 & kill -- -$!; wait $! || echo $?"
    assert anywhere.ok(f"{{ {script}; timeout 0.01 sleep 600 || echo $?; }} 2>/dev/null") == "143\n143\n124"


def test_a_tool_has_no_privilege_and_no_way_around_the_filter(anywhere):
    status = anywhere.ok("grep -E 'CapEff|CapPrm|NoNewPrivs' /proc/self/status").split()
    assert status[1::2] == ["0" * 16, "0" * 16, "1"]
    attempts = [syscall("io_uring_setup", 0, 0), syscall("keyctl", -1), syscall("open_by_handle_at", -1, 0, 0)]
    assert anywhere.possible_in_python(*attempts) == []


def test_the_users_terminals_and_shared_memory_are_closed(anywhere):
    master, terminal = os.openpty()
    os.fchmod(terminal, 0o666)
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as memory:
        os.chmod(memory.name, 0o666)
        assert anywhere.possible(f"echo > {os.ttyname(terminal)}", f"ls /dev/shm | grep {memory.name[9:]}") == []
        assert not anywhere.machine.namespaces or anywhere.possible(f"cat {memory.name}") == []
    os.close(master)
    os.close(terminal)


def test_a_pty_works_but_takes_no_forged_input(with_namespaces):
    echo = "m, t = os.openpty(); os.write(t, b'x'); assert os.read(m, 1) == b'x'"
    forge = "os.fork() and os._exit(os.wait()[1]); os.setsid(); fcntl.ioctl(t, termios.TIOCSCTTY, 0)"
    assert with_namespaces.possible_in_python(echo, f"{forge}; fcntl.ioctl(t, termios.TIOCSTI, b'x')") == [echo]


@pytest.mark.skipif(syscalls.MACHINE != "x86_64", reason="only x86_64 takes 32-bit calls from any program")
def test_32_bit_system_calls_do_not_slip_past(host):
    need("cc", "gcc")
    host.put("getpid.c", 'int main(void) { int r = 20; __asm__ volatile("int $0x80" : "+a"(r)); return r < 0; }')
    assert host.possible("cc getpid.c", "ulimit -c 0; ./a.out || false") == ["cc getpid.c"]


def interpret(program, arch, number, *arguments):
    """Classic BPF, as far as the filters use it."""
    data, code = (
        struct.pack("IIQ6Q", number, arch, 0, *(*arguments, *[0] * 6)[:6]),
        iter(struct.iter_unpack("HBBI", program)),
    )
    value = 0
    for op, if_true, if_false, operand in code:
        if op == 0x06:
            return operand >> 16
        if op in (0x20, 0x54):
            value = struct.unpack_from("I", data, operand)[0] if op == 0x20 else value & operand
        else:
            for _ in range(if_true if (value == operand if op == 0x15 else value >= operand) else if_false):
                next(code)
    raise AssertionError("the program ran off its end")


@pytest.mark.parametrize("machine", syscalls.AUDIT_ARCH)
def test_the_filter_of_each_architecture(machine):
    allow, fail, kill = 0x7FFF, 5, 0x8000
    program = seccomp.build_filters(1, "closed", has_mounts=False, machine=machine)[0]
    arch, numbers = syscalls.AUDIT_ARCH[machine], syscalls.numbers_for(machine)
    for outcome, name, *arguments in [
        (fail, "socket", socket.AF_INET),
        (fail, "socket", socket.AF_UNIX | 1 << 32),
        (allow, "socketpair", socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_CLOEXEC),
        (allow, "prlimit64", 0, 7, 1),
        (allow, "prlimit64", 5, 7, 0),
        (fail, "prlimit64", 5, 7, 1 << 32),
        (fail, "openat", 0, 0, os.O_TRUNC),
        (allow, "openat", 0, 0, os.O_TRUNC | os.O_WRONLY),
    ]:
        assert interpret(program, arch, numbers[name], *arguments) == outcome, (name, arguments)
    assert interpret(program, arch, numbers["socket"] | 1 << 30, socket.AF_INET) == fail
    assert interpret(program, 0x40000003, numbers["socket"]) == kill
