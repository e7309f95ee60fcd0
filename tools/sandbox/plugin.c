/* The sandbox's SPANK plugin. It makes Slurm work on loopback, and stands in for pyxis.
 *
 * Given the path of the script `pyxis` as its argument, it takes the --container-* flags. On each node
 * a step's first task runs that script, which starts the container. Every task then moves into it. */
#define _GNU_SOURCE
#include <ctype.h>
#include <fcntl.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <slurm/spank.h>

SPANK_PLUGIN(sandbox, 1)

static const struct { char *name; int has_arg; } flags[] = {
    {"container-image", 1},      {"container-name", 1},
    {"container-mounts", 1},     {"container-workdir", 1},
    {"container-env", 1},
    {"container-writable", 0},   {"container-readonly", 0},
    {"container-entrypoint", 0}, {"no-container-entrypoint", 0},
    {"container-mount-home", 0}, {"no-container-mount-home", 0},
    {"container-remap-root", 0}, {"no-container-remap-root", 0},
};
enum { IMAGE, NAME, COUNT = sizeof flags / sizeof *flags };
static char *given[COUNT];

/* What the tasks of one step share on one node. */
static struct {
    sem_t turn;
    int asked, succeeded;
    _Atomic unsigned joined;
    char answer[1 << 18]; /* the script's records: "KIND TEXT", each ended by a NUL */
} *step;

static int remember(int i, const char *arg, int remote)
{
    given[i] = strdup(flags[i].has_arg && arg ? arg : "1");
    return 0;
}

static int write_proc(const char *file, const char *format, unsigned id)
{
    int fd = open(file, O_WRONLY);
    int failed = fd < 0 || dprintf(fd, format, id, id) < 0;
    close(fd);
    return failed;
}

/* Takes a host name of its own. An ordinary user needs a user namespace for that, and keeps its ids. */
static int become_localhost(void)
{
    unsigned uid = geteuid(), gid = getegid();
    if (uid && (unshare(CLONE_NEWUSER) || write_proc("/proc/self/setgroups", "deny", 0) ||
                write_proc("/proc/self/uid_map", "%u %u 1", uid) ||
                write_proc("/proc/self/gid_map", "%u %u 1", gid)))
        return -1;
    return unshare(CLONE_NEWUTS) || sethostname("localhost", 9);
}

int slurm_spank_init(spank_t sp, int argc, char **argv)
{
    /* srun listens on the address of its hostname but is called back on its
     * source address, which on loopback is 127.0.0.1. Make the two agree. */
    if (spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_ALLOCATOR)
        if (become_localhost()) {
            slurm_error("sandbox: cannot create a UTS namespace: %m");
            return -1;
        }
    /* Keep orphans under slurmstepd, so they die with their step as they do
     * on clusters that track processes with cgroups. */
    if (spank_remote(sp))
        prctl(PR_SET_CHILD_SUBREAPER, 1);
    for (int i = 0; argc && i < COUNT; i++) {
        struct spank_option option = {flags[i].name, flags[i].has_arg ? "VALUE" : NULL,
                                      "[pyxis stand-in]", flags[i].has_arg, i, remember};
        spank_option_register(sp, &option);
    }
    return 0;
}

int slurm_spank_user_init(spank_t sp, int argc, char **argv)
{
    if (!given[IMAGE] && !given[NAME])
        return 0;
    step = mmap(NULL, sizeof *step, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return step == MAP_FAILED ? -1 : sem_init(&step->turn, 1, 1);
}

/* Gives the script and the task --container-image=X as SANDBOX_CONTAINER_IMAGE=X, and a bare flag as 1. */
static void export_flags(spank_t sp)
{
    for (int i = 0; i < COUNT; i++) {
        char name[64];
        snprintf(name, sizeof name, "SANDBOX_%s", flags[i].name);
        for (char *c = name; *c; c++)
            *c = *c == '-' ? '_' : toupper(*c);
        if (given[i])
            spank_setenv(sp, name, given[i], 1);
        else
            spank_unsetenv(sp, name);
    }
}

/* Runs `SCRIPT VERB JOB.STEP UID`, keeps its answer, and says whether it succeeded. */
static int ask(spank_t sp, char *script, char *verb, char **env)
{
    uint32_t job, id;
    uid_t uid;
    char name[32], user[16];
    int status = -1, output = memfd_create("answer", MFD_CLOEXEC);
    spank_get_item(sp, S_JOB_ID, &job);
    spank_get_item(sp, S_JOB_STEPID, &id);
    spank_get_item(sp, S_JOB_UID, &uid);
    snprintf(name, sizeof name, "%u.%u", job, id);
    snprintf(user, sizeof user, "%u", uid);
    pid_t child = fork();
    if (child == 0) {
        dup2(output, 1);
        dup2(open("/dev/null", O_RDONLY), 0);
        close_range(3, ~0U, 0);
        execle(script, script, verb, name, user, NULL, env);
        _exit(127);
    }
    waitpid(child, &status, 0);
    ssize_t size = pread(output, step->answer, sizeof step->answer - 2, 0);
    close(output);
    return size >= 0 && status == 0;
}

#define EACH_RECORD(record) for (char *record = step->answer; *record; record += strlen(record) + 1)

/* The text of a record if it is of that kind, else NULL. */
static char *text_of(char *record, const char *kind)
{
    size_t length = strlen(kind);
    return strncmp(record, kind, length) || record[length] != ' ' ? NULL : record + length + 1;
}

static int start_once(spank_t sp, char *script)
{
    char **env, *text;
    sem_wait(&step->turn);
    if (!step->asked++) {
        spank_get_item(sp, S_JOB_ENV, &env);
        step->succeeded = ask(sp, script, "start", env);
        EACH_RECORD(record) {
            if ((text = text_of(record, "error")))
                slurm_error("pyxis: %s", text);
            if ((text = text_of(record, "log")))
                slurm_spank_log("pyxis: %s", text);
        }
    } else if (!step->succeeded) {
        slurm_error("pyxis: container was not started successfully by another task");
    }
    sem_post(&step->turn);
    return step->succeeded;
}

static void copy_variable(spank_t sp, const char *from, const char *to)
{
    char value[32];
    if (spank_getenv(sp, from, value, sizeof value) == ESPANK_SUCCESS)
        spank_setenv(sp, to, value, 1);
}

static void take_environment(spank_t sp)
{
    char *text, version[256];
    EACH_RECORD(record) {
        if ((text = text_of(record, "unset")))
            spank_unsetenv(sp, text);
        if ((text = text_of(record, "set"))) {
            char *value = strchr(text, '=');
            spank_setenv(sp, strndupa(text, value - text), value + 1, 1);
        }
    }
    if (spank_getenv(sp, "PYTORCH_VERSION", version, sizeof version) == ESPANK_SUCCESS) {
        copy_variable(sp, "SLURM_PROCID", "RANK");
        copy_variable(sp, "SLURM_LOCALID", "LOCAL_RANK");
    }
}

static char *find(const char *kind)
{
    EACH_RECORD(record)
        if (text_of(record, kind))
            return text_of(record, kind);
    return NULL;
}

static int open_namespace(const char *pid, const char *kind)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%s/ns/%s", pid, kind);
    return open(path, O_RDONLY | O_CLOEXEC);
}

int slurm_spank_task_init(spank_t sp, int argc, char **argv)
{
    uint32_t tasks;
    export_flags(sp);
    if (!step)
        return 0;
    if (!start_once(sp, argv[0]))
        return -1;
    if (!find("join")) /* a fake image */
        return 0;
    take_environment(sp);

    int user = open_namespace(find("join"), "user"), mounts = open_namespace(find("join"), "mnt");
    spank_get_item(sp, S_JOB_LOCAL_TASK_COUNT, &tasks);
    if (++step->joined == tasks)
        kill(atoi(find("holder")), SIGKILL);
    if (setns(user, CLONE_NEWUSER) || setns(mounts, CLONE_NEWNS)) {
        slurm_error("pyxis: couldn't get container namespaces");
        return -1;
    }
    if (chdir(find("workdir"))) {
        slurm_error("pyxis: couldn't chdir to %s: %m", find("workdir"));
        return -1;
    }
    return 0;
}

/* A container without a name goes with its step's last task. */
int slurm_spank_task_exit(spank_t sp, int argc, char **argv)
{
    static uint32_t exited;
    uint32_t tasks;
    spank_get_item(sp, S_JOB_LOCAL_TASK_COUNT, &tasks);
    if (step && !given[NAME] && ++exited == tasks)
        ask(sp, argv[0], "remove", (char *[]){NULL});
    return 0;
}
