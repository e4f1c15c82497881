/* A model's memory, and how it starts, follows its algebraic loops and passes through an event. */

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __clang__
#define SELDOM __attribute__((noinline, optnone)) /* Optimising these would only slow the build. */
#else
#define SELDOM
#endif

typedef enum { AS_REAL, AS_INTEGER, AS_BOOLEAN } Type;
typedef void Equations(const double *x, const double *v, double *out);
typedef const char *Failure; /* Why something failed, or NULL. */

typedef struct {
    const char *name;
    Type type;
    double start, nominal, lowest, highest;
    const char *range;
} Variable;

/* Nonlinear equations of the start. `residuals` gives their Jacobian too, row by row. */
typedef struct {
    int first, size;
    Equations *first_guess, *residuals;
    Failure failure;
} StartLoop;

#include "equations.h"

/* Where each group begins in the memory. The states come first. */
enum {
    TIME = N_STATES,
    DERIVATIVES = TIME + N_TIMES,
    INDICATORS = DERIVATIVES + N_DERIVATIVES,
    INPUTS = INDICATORS + N_INDICATORS,
    PARAMETERS = INPUTS + N_INPUTS,
    OUTPUTS = PARAMETERS + N_PARAMETERS,
    OTHERS = OUTPUTS + N_OUTPUTS,
    DISCRETE = N_VARIABLES, /* The loops' guesses, then the modes, then the rest. */
    INITIAL = DISCRETE + N_DISCRETE /* Time and the inputs, as they were at the start. */
};
enum { KNOWS_START = 1, KNOWS_LOOPS = 2, KNOWS_SLOPES = 4, KNOWS_OUTPUTS = 8, KNOWS_OTHERS = 16 };
enum { MOST_ROUNDS = 1000, NEWTON_ROUNDS = 300, HALVINGS = 30 };

/* It holds no pointer and no padding, so its bytes mean the same on every platform. */
typedef struct {
    double v[N_VALUES];
    double anchors[N_GUESSES + 1]; /* The loops' solutions after the last step. */
    double crossings[N_MARGINS + 1], pauses[N_MARGINS + 1]; /* When each last crossed, and its rest. */
    double stop_time, tolerance, step;
    double break_even; /* The length from which an implicit step pays, or 0 for explicit steps. */
    int64_t mode, knows, has_new_inputs, failed_start_loop, short_steps;
    int64_t is_given[N_INPUTS + 1];
} Model;

static double larger(double a, double b) { return a > b ? a : b; }
static double smaller(double a, double b) { return a < b ? a : b; }
static int is_finite(double value) { return fabs(value) <= DBL_MAX; }

static int are_finite(const double *values, int count) {
    for (int i = 0; i < count; i++)
        if (!is_finite(values[i])) return 0;
    return 1;
}

static void copy(double *to, const double *from, int count) {
    for (int i = 0; i < count; i++) to[i] = from[i];
}

static void forget(Model *m) { m->knows &= KNOWS_START; }

/* Solves a y = b in place of b, by elimination with pivoting. Returns 0 if `a` is singular. */
static int solve_linear(int n, double *a, double *b) {
    for (int k = 0; k < n; k++) {
        int pivot = k;
        for (int i = k + 1; i < n; i++)
            if (fabs(a[i * n + k]) > fabs(a[pivot * n + k])) pivot = i;
        if (!(fabs(a[pivot * n + k]) > 0)) return 0;
        for (int j = k; j <= n; j++) {
            double *ours = j < n ? a + k * n + j : b + k;
            double *theirs = j < n ? a + pivot * n + j : b + pivot;
            const double kept = *ours;
            *ours = *theirs, *theirs = kept;
        }
        for (int i = 0; i < n; i++) {
            const double share = i == k ? 0 : a[i * n + k] / a[k * n + k];
            for (int j = k; j < n; j++) a[i * n + j] -= share * a[k * n + j];
            b[i] -= share * b[k];
        }
    }
    for (int k = 0; k < n; k++) b[k] /= a[k * n + k];
    return 1;
}

/* Newton's method. Each step is halved until the residuals, scaled by their rows, shrink. */
static int solve_start_loop(const StartLoop *loop, double *v) {
    const int n = loop->size;
    double found[LARGEST_LOOP * (LARGEST_LOOP + 1)], *const jacobian = found + n;
    double scales[LARGEST_LOOP], from[LARGEST_LOOP], step[LARGEST_LOOP];
    double *const unknowns = v + loop->first;
    loop->first_guess(v, v, unknowns);
    for (int round = 0; round < NEWTON_ROUNDS && are_finite(unknowns, n); round++) {
        double size = 0;
        int is_exact = 1, is_last = 1;
        loop->residuals(v, v, found);
        for (int i = 0; i < n; i++) {
            scales[i] = 0;
            for (int j = 0; j < n; j++) scales[i] = larger(scales[i], fabs(jacobian[i * n + j]));
            for (int j = 0; j < n; j++) jacobian[i * n + j] /= scales[i];
            step[i] = found[i] / scales[i];
            size += step[i] * step[i];
            is_exact &= found[i] == 0;
        }
        if (is_exact) return 1;
        if (!solve_linear(n, jacobian, step)) { /* From a flat spot, any nudge will do. */
            for (int i = 0; i < n; i++) unknowns[i] += 1e-3 * (fabs(unknowns[i]) + 1);
            continue;
        }
        copy(from, unknowns, n);
        for (int i = 0; i < n; i++) is_last &= fabs(step[i]) <= 1e-9 * fabs(from[i]) + 1e-13;
        for (int halving = 0; halving <= HALVINGS; halving++) {
            double left = 0;
            for (int i = 0; i < n; i++) unknowns[i] = from[i] - step[i], step[i] /= 2;
            if (is_last) return 1;
            loop->residuals(v, v, found);
            for (int i = 0; i < n; i++) left += found[i] / scales[i] * (found[i] / scales[i]);
            if (left < size) break;
        }
    }
    return 0;
}

/* An input that the importer never set takes the start that the parameters give it. */
static void start_inputs(Model *m) {
    double starts[N_INPUTS + 1];
    input_starts(m->v, m->v, starts);
    for (int i = 0; i < N_INPUTS; i++)
        if (!m->is_given[i]) m->v[INPUTS + i] = starts[i];
    m->v[INITIAL] = m->v[TIME];
    copy(m->v + INITIAL + 1, m->v + INPUTS, N_INPUTS);
}

/* Gives those of the states from `first` to before `end` their new values. Says if any changed. */
static int update(const double *x, double *v, int first, int end) {
    double next[N_UPDATES + 1];
    int has_changed = 0;
    updates(x, v, next);
    for (int i = 0; i < N_UPDATES; i++) {
        if (UPDATED[i] < first || UPDATED[i] >= end) continue;
        has_changed |= fabs(next[i] - v[UPDATED[i]]) > 0;
        v[UPDATED[i]] = next[i];
    }
    return has_changed;
}

/* Works out the start. It may be asked for with half of the parameters set, so it judges nothing. */
static void start(Model *m) {
    double *const v = m->v, states[N_STATES + N_DISCRETE + 1];
    start_inputs(m);
    m->failed_start_loop = 0;
    for (int k = 0; k < N_START_LOOPS && !m->failed_start_loop; k++)
        if (!solve_start_loop(START_LOOPS + k, v)) m->failed_start_loop = k + 1;
    if (N_START_LOOPS > 0) start_inputs(m); /* The basal rate may be one of the solutions. */
    coefficients(v, v, v + COEFFICIENTS);
    start_states(v, v, states);
    copy(v, states, N_STATES);
    copy(v + DISCRETE, states + N_STATES, N_DISCRETE);
    copy(m->anchors, v + DISCRETE, N_GUESSES);
    update(v, v, DISCRETE + N_GUESSES, DISCRETE + N_GUESSES + N_MODES);
    m->knows = KNOWS_START;
}

/* Solves the nonlinear loops at `x`, from their anchors. Damped steps serve where plain ones fail. */
static int solve_loops(Model *m, const double *x) {
    double *const v = m->v, next[N_GUESSES + 1], is_close = 0;
    for (int is_damped = 0; is_damped < 2 && N_GUESSES > 0; is_damped++) {
        copy(v + DISCRETE, m->anchors, N_GUESSES);
        for (int round = 0; is_damped && round < MOST_ROUNDS; round++)
            if (!update(x, v, DISCRETE, DISCRETE + N_GUESSES)) break;
        for (int round = 0; round < 3 && is_close == 0; round++) {
            is_solved(x, v, &is_close);
            guesses(x, v, next);
            copy(v + DISCRETE, next, N_GUESSES);
        }
        if (is_close != 0) return 1;
    }
    for (int i = 0; i < N_GUESSES; i++) v[DISCRETE + i] = NAN; /* So that no result looks sound. */
    return N_GUESSES == 0;
}

/* Brings the groups in `wanted` up to date with the states, time and inputs. */
static void know(Model *m, int wanted) {
    double *const v = m->v;
    if (!(m->knows & KNOWS_START)) start(m);
    if (!(m->knows & KNOWS_LOOPS)) solve_loops(m, v);
    const int64_t missing = wanted & ~m->knows;
    if (missing & KNOWS_SLOPES) slopes(v, v, v + DERIVATIVES);
    if (missing & KNOWS_OUTPUTS) outputs(v, v, v + OUTPUTS);
    if (missing & KNOWS_OTHERS) other_variables(v, v, v + OTHERS);
    m->knows |= wanted | KNOWS_LOOPS;
}

static double value_of(Model *m, int place) {
    const int is_slope = place >= DERIVATIVES && place < INDICATORS;
    const int group = place >= OTHERS ? KNOWS_OTHERS : place >= OUTPUTS ? KNOWS_OUTPUTS : 0;
    know(m, is_slope ? KNOWS_SLOPES : group);
    if (place >= INDICATORS && place < INPUTS) indicators(m->v, m->v, m->v + INDICATORS);
    return m->v[place];
}

/* Takes the present point as a good one, unless an assert fails there. */
static Failure accept(Model *m) {
    double holds[N_CHECKS + 1];
    know(m, 0);
    if (!are_finite(m->v + DISCRETE, N_GUESSES)) return "An algebraic loop has no solution.";
    copy(m->anchors, m->v + DISCRETE, N_GUESSES);
    if (N_CHECKS > 0) checks(m->v, m->v, holds);
    for (int i = 0; i < N_CHECKS; i++)
        if (holds[i] == 0) return CHECKS[i];
    return are_finite(m->v, N_STATES) ? NULL : "A state is not a finite number.";
}

static Failure check_start(Model *m) {
    double holds[N_START_CHECKS + 1];
    know(m, 0);
    if (m->failed_start_loop) return START_LOOPS[m->failed_start_loop - 1].failure;
    start_checks(m->v, m->v, holds);
    for (int i = 0; i < N_START_CHECKS; i++)
        if (holds[i] == 0) return START_CHECKS[i];
    return accept(m);
}

/* An event: the updates are repeated until they change nothing. */
static Failure settle(Model *m) {
    m->has_new_inputs = 0;
    copy(m->v + DISCRETE, m->anchors, N_GUESSES);
    for (int round = 0; round < MOST_ROUNDS; round++) {
        if (round || N_GUESSES > 0) forget(m);
        if (update(m->v, m->v, 0, INITIAL)) continue;
        copy(m->anchors, m->v + DISCRETE, N_GUESSES);
        return accept(m);
    }
    return "An event never ends, or an algebraic loop has no solution.";
}

static int is_event_due(Model *m) {
    double next[N_UPDATES + 1];
    know(m, 0);
    updates(m->v, m->v, next);
    for (int i = 0; i < N_UPDATES; i++)
        if (fabs(next[i] - m->v[UPDATED[i]]) > 0) return 1;
    return 0;
}
