/* What FMI 2 and FMI 3 have in common: the order of calls, errors, variables and saved states. */

#include "model.h"
#include "solver.h"

enum { STATUS_OK = 0, STATUS_DISCARD = 2, STATUS_ERROR = 3 }; /* As in both versions. */
enum {
    INSTANTIATED = 1,
    INITIALIZING = 2,
    IN_EVENT = 4,
    CONTINUOUS = 8,
    STEPPING = 16,
    TERMINATED = 32,
    STARTING = INSTANTIATED | INITIALIZING,
    RUNNING = IN_EVENT | CONTINUOUS | STEPPING,
    ANY_MODE = STARTING | RUNNING | TERMINATED
};
enum { MESSAGE_SIZE = 2048 };

typedef struct {
    Model model;
    int is_co_simulation, logs_discards;
    Logger *logger;
    void *environment;
    char *name;
} Instance;

typedef struct {
    char token[sizeof TOKEN / 8 * 8 + 8];
    int64_t is_co_simulation;
    Model model;
    uint64_t checksum; /* Of all the bytes before it, once it is serialised. */
} Saved;

static void send_message(const Instance *c, int status, const char *category, const char *text);

/* Logs the parts as one message, with the letters that FMI reserves doubled. */
static int report(const Instance *c, int status, const char *a, const char *b, const char *d) {
    const char *const parts[] = {a, b, d};
    char text[MESSAGE_SIZE];
    int length = 0;
    for (int i = 0; i < 3; i++) {
        for (const char *letter = parts[i]; *letter && length < MESSAGE_SIZE - 2; letter++) {
            if (*letter == '#' || (*letter == '%' && LOGGER_FORMATS)) text[length++] = *letter;
            text[length++] = *letter;
        }
    }
    text[length] = 0;
    if (c->logger && (status == STATUS_ERROR || c->logs_discards))
        send_message(c, status, status == STATUS_ERROR ? "logStatusError" : "logStatusDiscard", text);
    return status;
}

/* After an error an instance can only be read, reset, restored or freed. */
static int fail(Instance *c, const char *a, const char *b, const char *d) {
    if (!c) return STATUS_ERROR;
    c->model.mode = TERMINATED;
    return report(c, STATUS_ERROR, a, b, d);
}

static int outcome(Instance *c, Failure failure) {
    return failure ? fail(c, failure, "", "") : STATUS_OK;
}

/* Ends the calling function with an error, unless the instance is in one of `modes`. */
#define ONLY_IN(modes)                     \
    if (!c || !(c->model.mode & (modes))) \
    return fail(c, "The call ", __func__, " is not allowed in the instance's present state.")
#define UNSUPPORTED return fail(c, __func__, " is not supported by this FMU.", "")

static int reset(Instance *c) {
    ONLY_IN(ANY_MODE);
    Model *const m = &c->model;
    memset(m, 0, sizeof *m);
    for (int i = INPUTS; i < OUTPUTS; i++) m->v[i] = VARIABLES[i].start;
    m->stop_time = m->step = INFINITY;
    for (int i = 0; i < N_MARGINS; i++) m->crossings[i] = -INFINITY;
    m->tolerance = LOOSEST_TOLERANCE;
    m->mode = INSTANTIATED;
    return STATUS_OK;
}

static Instance *instantiate(
    const char *name, const char *token, int is_co_simulation, Logger *logger, void *environment,
    int is_logging, Failure refusal
) {
    const size_t length = name ? strlen(name) : 0;
    Instance *const c = calloc(1, sizeof *c + length + 1);
    if (!c) return NULL;
    c->name = (char *)(c + 1);
    if (name) memcpy(c->name, name, length);
    c->is_co_simulation = is_co_simulation, c->logs_discards = is_logging;
    c->logger = logger, c->environment = environment;
    if (!token || strcmp(token, TOKEN)) refusal = "The binary does not belong to this description.";
    if (outcome(c, refusal)) {
        free(c);
        return NULL;
    }
    c->model.mode = INSTANTIATED;
    reset(c);
    return c;
}

/* Errors are logged whatever is chosen here. */
static int set_debug_logging(Instance *c, int is_on, size_t count, const char *const *categories) {
    ONLY_IN(ANY_MODE);
    if (!count) c->logs_discards = is_on;
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(categories[i], "logStatusDiscard")) c->logs_discards = is_on;
        else if (strcmp(categories[i], "logStatusError") && strcmp(categories[i], "logAll"))
            return fail(c, "There is no log category ", categories[i], ".");
    }
    return STATUS_OK;
}

static int set_up_experiment(
    Instance *c, int has_tolerance, double tolerance, double start, int has_stop, double stop
) {
    ONLY_IN(INSTANTIATED);
    Model *const m = &c->model;
    if (!is_finite(start)) return outcome(c, "The start time is not a finite number.");
    if (has_tolerance && tolerance > 0)
        m->tolerance = larger(smaller(tolerance, LOOSEST_TOLERANCE), TIGHTEST_TOLERANCE);
    m->v[TIME] = start, m->stop_time = has_stop ? stop : INFINITY;
    m->knows = 0;
    return STATUS_OK;
}

static int enter_initialization(Instance *c) {
    ONLY_IN(INSTANTIATED);
    c->model.mode = INITIALIZING;
    return STATUS_OK;
}

static int exit_initialization(Instance *c) {
    ONLY_IN(INITIALIZING);
    const Failure failure = check_start(&c->model);
    c->model.mode = c->is_co_simulation ? STEPPING : IN_EVENT;
    return outcome(c, failure || !c->is_co_simulation ? failure : settle(&c->model));
}

static int terminate(Instance *c) {
    ONLY_IN(RUNNING | TERMINATED); /* Importers tidy up after an error too. */
    c->model.mode = TERMINATED;
    return STATUS_OK;
}

static int check_reference(Instance *c, size_t reference, Type type) {
    if (reference >= N_VARIABLES) return outcome(c, "A value reference is unknown.");
    if (VARIABLES[reference].type == type) return STATUS_OK;
    return fail(c, VARIABLES[reference].name, " is of another type.", "");
}

static int get_value(Instance *c, size_t reference, Type type, double *value) {
    ONLY_IN(ANY_MODE);
    if (check_reference(c, reference, type)) return STATUS_ERROR;
    *value = value_of(&c->model, (int)reference);
    return STATUS_OK;
}

static int set_value(Instance *c, size_t reference, Type type, double value) {
    ONLY_IN(STARTING | RUNNING);
    if (check_reference(c, reference, type)) return STATUS_ERROR;
    Model *const m = &c->model;
    const int place = (int)reference, is_input = place >= INPUTS && place < PARAMETERS;
    const Variable *const about = VARIABLES + place;
    if (place >= PARAMETERS && place < OUTPUTS) {
        if (m->mode & RUNNING) return fail(c, about->name, " is fixed after initialization.", "");
    } else if (!is_input && !(place < N_STATES && m->mode & (IN_EVENT | CONTINUOUS))) {
        return fail(c, about->name, " is calculated, and cannot be set.", "");
    }
    if (value != value || (is_input && !is_finite(value)))
        return fail(c, about->name, " must be a finite number.", "");
    if (value < about->lowest || value > about->highest)
        return fail(c, about->name, " must be ", about->range);
    if (is_input) m->is_given[place - INPUTS] = 1;
    if (m->mode & STARTING) m->knows = 0;
    else if (m->v[place] != value) m->has_new_inputs = 1, forget(m);
    m->v[place] = value;
    return STATUS_OK;
}

/* The bodies of the functions that get and set each type. */
#define GET_EACH(type, CType)                                          \
    for (size_t i = 0; i < count; i++) {                               \
        double value = 0;                                              \
        if (get_value(c, references[i], type, &value)) return fmiError; \
        values[i] = (CType)value;                                      \
    }                                                                  \
    return fmiOK
#define SET_EACH(type, value)                                          \
    for (size_t i = 0; i < count; i++)                                 \
        if (set_value(c, references[i], type, value)) return fmiError; \
    return fmiOK
#define NONE_OF_TYPE return count ? outcome(c, "This FMU has no variable of that type.") : STATUS_OK

static int do_step(Instance *c, double time, double size) {
    ONLY_IN(STEPPING);
    Model *const m = &c->model;
    const double end = time + size, rounding = 1e-6 * size + 1e-9 * fabs(end);
    if (!(size >= 0 && is_finite(end))) return outcome(c, "A step must be finite and not negative.");
    if (fabs(time - m->v[TIME]) > rounding)
        return outcome(c, "A step must begin where the last one ended.");
    if (end > m->stop_time + rounding) return outcome(c, "The step ends after the stop time.");
    return outcome(c, advance(m, end));
}

static int enter_event_mode(Instance *c) {
    ONLY_IN(IN_EVENT | CONTINUOUS);
    c->model.mode = IN_EVENT;
    return STATUS_OK;
}

static int update_discrete_states(Instance *c, int *have_states_changed) {
    ONLY_IN(IN_EVENT);
    double before[SIZE];
    copy(before, c->model.v, SIZE);
    const Failure failure = settle(&c->model);
    for (int i = 0; i < N_STATES; i++) *have_states_changed |= before[i] != c->model.v[i];
    return outcome(c, failure);
}

static int enter_continuous_time_mode(Instance *c) {
    ONLY_IN(IN_EVENT);
    c->model.mode = CONTINUOUS;
    return STATUS_OK;
}

/* Asserts are judged here, and not at the points that a solver only tries. */
static int complete_integrator_step(Instance *c, int *needs_event) {
    ONLY_IN(CONTINUOUS);
    *needs_event = is_event_due(&c->model);
    return *needs_event ? STATUS_OK : outcome(c, accept(&c->model));
}

static int set_time(Instance *c, double time) {
    ONLY_IN(c->is_co_simulation ? 0 : STARTING | RUNNING);
    c->model.v[TIME] = time;
    c->model.knows &= c->model.mode & STARTING ? 0 : KNOWS_START;
    return STATUS_OK;
}

static int check_count(Instance *c, size_t count, size_t expected) {
    return outcome(c, count == expected ? NULL : "An array has the wrong length.");
}

static int set_states(Instance *c, const double *states, size_t count) {
    ONLY_IN(IN_EVENT | CONTINUOUS);
    if (check_count(c, count, N_STATES)) return STATUS_ERROR;
    copy(c->model.v, states, N_STATES);
    forget(&c->model);
    return STATUS_OK;
}

/* Gives the states, their derivatives or the event indicators. */
static int get_group(Instance *c, int first, int size, double *values, size_t count) {
    ONLY_IN(ANY_MODE);
    if (check_count(c, count, (size_t)size)) return STATUS_ERROR;
    if (size) value_of(&c->model, first);
    copy(values, c->model.v + first, size);
    if (first != DERIVATIVES || are_finite(values, size)) return STATUS_OK;
    return report(c, STATUS_DISCARD, "A derivative is not a finite number at this point.", "", "");
}

static int get_nominals(Instance *c, double *nominals, size_t count) {
    ONLY_IN(ANY_MODE);
    if (check_count(c, count, N_STATES)) return STATUS_ERROR;
    for (int i = 0; i < N_STATES; i++) nominals[i] = VARIABLES[i].nominal;
    return STATUS_OK;
}

/* Adds to `results` how the start moves with time, a parameter or an input, by central differences. */
static void differentiate_start(
    Model *m, int known, double seed, const uint32_t *unknowns, size_t count, double *results
) {
    const double value = value_of(m, known), nudge = 1e-6 * (value != 0 ? fabs(value) : 1);
    const int is_input = known >= INPUTS && known < PARAMETERS;
    int64_t spare = 0, *const is_given = is_input ? m->is_given + known - INPUTS : &spare;
    const int64_t was_given = *is_given;
    *is_given = 1;
    for (int side = -1; side <= 1; side += 2) {
        m->v[known] = value + side * nudge, m->knows = 0;
        for (size_t i = 0; i < count; i++)
            results[i] += side * seed / (2 * nudge) * value_of(m, (int)unknowns[i]);
    }
    *is_given = was_given, m->v[known] = value, m->knows = 0;
}

static int directional_derivative(
    Instance *c, const uint32_t *unknowns, size_t n_unknowns, const uint32_t *knowns,
    size_t n_knowns, const double *seeds, double *results
) {
    ONLY_IN(INITIALIZING | RUNNING | TERMINATED);
    Model *const m = &c->model;
    double work[OTHERS] = {0}, own[SIZE] = {0}; /* `tangents` reads its seeds from its results. */
    for (size_t i = 0; i < n_unknowns; i++) {
        if (check_reference(c, unknowns[i], AS_REAL)) return STATUS_ERROR;
        results[i] = 0;
    }
    int has_seeds = 0;
    for (size_t k = 0; k < n_knowns; k++) {
        if (check_reference(c, knowns[k], AS_REAL)) return STATUS_ERROR;
        const int known = (int)knowns[k];
        if (m->mode == INITIALIZING && (known == TIME || (known >= INPUTS && known < OUTPUTS))) {
            if (seeds[k] != 0) differentiate_start(m, known, seeds[k], unknowns, n_unknowns, results);
        } else if (known <= TIME || (known >= INPUTS && known < PARAMETERS)) {
            work[known] += seeds[k], has_seeds = 1;
        } else {
            return fail(c, VARIABLES[known].name, " is not a state, time or an input.", "");
        }
    }
    if (!has_seeds) return STATUS_OK;
    know(m, 0);
    copy(own, work, N_STATES);
    tangents(m->v, m->v, work);
    for (size_t i = 0; i < n_unknowns; i++) {
        const int at = (int)unknowns[i];
        const int first_output = N_DERIVATIVES + N_INDICATORS;
        if (at < N_STATES) results[i] += own[at];
        else if (at >= DERIVATIVES && at < INPUTS) results[i] += work[at - DERIVATIVES];
        else if (at >= OUTPUTS && at < OTHERS) results[i] += work[first_output + at - OUTPUTS];
        else return fail(c, VARIABLES[at].name, " is neither a derivative nor an output.", "");
    }
    return STATUS_OK;
}

static int get_state(Instance *c, void **state) {
    ONLY_IN(ANY_MODE);
    if (!*state && !(*state = calloc(1, sizeof(Saved)))) return outcome(c, "Memory has run out.");
    Saved *const saved = *state;
    memcpy(saved->token, TOKEN, sizeof TOKEN);
    saved->is_co_simulation = c->is_co_simulation, saved->model = c->model;
    return STATUS_OK;
}

static Failure misfit(const Instance *c, const Saved *saved) {
    if (!saved || memcmp(saved->token, TOKEN, sizeof TOKEN)) return "The state is not of this FMU.";
    if (saved->is_co_simulation != c->is_co_simulation) return "The state is of another interface.";
    return NULL;
}

static int set_state(Instance *c, const Saved *saved) {
    ONLY_IN(ANY_MODE);
    if (outcome(c, misfit(c, saved))) return STATUS_ERROR;
    c->model = saved->model;
    return STATUS_OK;
}

static int free_state(void **state) {
    if (state) free(*state), *state = NULL;
    return STATUS_OK;
}

static uint64_t checksum(const Saved *saved) { /* FNV-1a. */
    uint64_t sum = 0xcbf29ce484222325u;
    for (size_t i = 0; i < sizeof *saved - sizeof saved->checksum; i++)
        sum = (sum ^ ((const unsigned char *)saved)[i]) * 0x100000001b3u;
    return sum;
}

static int serialize_state(Instance *c, const Saved *saved, void *bytes, size_t size) {
    ONLY_IN(ANY_MODE);
    if (outcome(c, size < sizeof *saved ? "The buffer is too small." : misfit(c, saved)))
        return STATUS_ERROR;
    const uint64_t sum = checksum(saved);
    memcpy(bytes, saved, sizeof *saved);
    memcpy((char *)bytes + sizeof *saved - sizeof sum, &sum, sizeof sum);
    return STATUS_OK;
}

static int deserialize_state(Instance *c, const void *bytes, size_t size, void **state) {
    ONLY_IN(ANY_MODE);
    if (size != sizeof(Saved)) return outcome(c, "The state is cut short, or not of this FMU.");
    Saved *const saved = calloc(1, size);
    if (!saved) return outcome(c, "Memory has run out.");
    memcpy(saved, bytes, size);
    Failure failure = misfit(c, saved);
    if (!failure && saved->checksum != checksum(saved)) failure = "The state is damaged.";
    if (failure) free(saved);
    else *state = saved;
    return outcome(c, failure);
}
