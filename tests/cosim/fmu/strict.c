/* A one-state patient in foreign names and units, as FMI 2 or 3 (-DFMI=2), for both interfaces.
 * It fails every call that the standard forbids in its current state, and can be told to misbehave.
 *
 *   dG/dt = k (G0 - G) + a meal - b u_sc        G jumps by `dawn` at time 1 */

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if FMI == 2
#include "fmi2Functions.h"
#else
#include "fmi3Functions.h"
#endif

enum { OK, WARNING, DISCARD, ERROR, FATAL };
enum { NEW = 1, INIT = 2, STEP = 4, EVENT = 8, CONTINUOUS = 16, ENDED = 32, FAILED = 64 };
enum { TIME, U_SC, MEAL, G, DER_G, G0, K, A, B, DAWN, LIMIT, FAULT, STEPS, STARTS, CROSSED, GAP,
       DOUBLED, N };
enum { SOUND, CRASH, HANG, FAIL, BE_FATAL, GIVE_NAN, DISCARD_STEP, EXIT, CHATTER, ASK_TO_END,
       NEVER_SETTLE };

typedef struct {
  double v[N];
  int state, is_stepped, is_set_up, was_set, is_settled, saw_dawn, owes_completion;
  void *environment;
#if FMI == 2
  fmi2CallbackLogger log;
#else
  fmi3LogMessageCallback log;
#endif
} Patient;

static int alive, is_corrupt;
int refusals, never_returns; /* For tests that load the library too. */

static int refuse(Patient *p, const char *function, const char *why) {
#if FMI == 2
  p->log(p->environment, "strict", ERROR, "logStatusError", "%s: %s", function, why);
#else
  char text[200];
  snprintf(text, sizeof text, "%s: %s", function, why);
  p->log(p->environment, ERROR, "logStatusError", text);
#endif
  refusals++;
  p->state = FAILED;
  return ERROR;
}

#define NEED(condition, why) if (!(condition)) return refuse(p, __func__, why)
#define IN(states) Patient *p = c; if (is_corrupt) abort(); NEED(p->state & (states), "wrong state")

static int reset(void *c) {
  IN(~0);
  Patient fresh = {{[G0] = 6, [K] = 0.5, [A] = 0.01, [B] = 0.05, [LIMIT] = 1e3}, NEW, p->is_stepped};
  fresh.v[STARTS] = p->v[STARTS];
  fresh.environment = p->environment;
  fresh.log = p->log;
  *p = fresh;
  return OK;
}

static Patient *make(const char *token, int is_stepped, int has_resources) {
  int is_single = !strcmp(token, "single");
  if (!has_resources || (is_single ? alive : strcmp(token, "strict"))) return NULL;
  Patient *p = calloc(1, sizeof *p);
  p->state = NEW;
  p->is_stepped = is_stepped;
  reset(p);
  alive++;
  return p;
}

static double drive(Patient *p) {
  double *v = p->v;
  return (v[DOUBLED] ? 2 : 1) * v[A] * v[MEAL] - v[B] * v[U_SC];
}

static double value(Patient *p, unsigned r) {
  double *v = p->v;
  if (p->state == INIT) v[G] = v[G0];
  return r == DER_G ? v[K] * (v[G0] - v[G]) + drive(p) : r == GAP ? v[G] - v[LIMIT] : v[r];
}

static int get(void *c, const unsigned *references, size_t n, double *values) {
  IN(~NEW);
  NEED(!(p->state == STEP && p->was_set), "a get follows a set with no step between");
  for (size_t i = 0; i < n; i++) values[i] = value(p, references[i]);
  return OK;
}

static int set(void *c, const unsigned *references, size_t n, const double *values) {
  IN(NEW | INIT | STEP | EVENT | CONTINUOUS);
  for (size_t i = 0; i < n; i++) {
    unsigned r = references[i];
    if (r == U_SC || r == MEAL) {
      NEED(FMI == 3 || p->state != NEW, "an input is set before initialisation");
      NEED(p->state != CONTINUOUS || p->v[r] == values[i], "an input jumps outside an event");
    } else {
      NEED((r >= G0 && r <= FAULT) || r == DOUBLED, "this variable cannot be set");
      NEED(p->state & (NEW | INIT), "a fixed parameter is set after initialisation");
    }
    p->v[r] = values[i];
  }
  p->was_set = p->state == STEP;
  p->is_settled = 0;
  return OK;
}

static int enter_initialization(void *c) {
  IN(NEW);
  NEED(p->is_set_up, "the experiment is not set up");
  p->state = INIT;
  return OK;
}

static int exit_initialization(void *c) {
  IN(INIT);
  NEED(p->v[K] > 0, "there is no steady state unless k is positive");
  p->v[G] = p->v[G0];
  p->v[STARTS]++;
  p->state = p->is_stepped ? STEP : EVENT;
  return OK;
}

static int misbehave(Patient *p) {
  switch (p->v[MEAL] > 0 ? (int)p->v[FAULT] : SOUND) {
  case CRASH: raise(SIGSEGV);
  case HANG: for (volatile int forever = 1; forever;);
  case FAIL: return refuse(p, "stomach", "too full");
  case BE_FATAL: is_corrupt = 1; return FATAL;
  case GIVE_NAN: p->v[G] = NAN; break;
  case DISCARD_STEP: return DISCARD;
  case EXIT: exit(0);
  case CHATTER: puts("munch"); fputs("crunch\n", stderr); fflush(NULL); return WARNING;
  }
  return OK;
}

static int do_step(void *c, double time, double size) {
  IN(STEP);
  double *v = p->v, rest = v[G0] + drive(p) / v[K];
  NEED(size > 0, "the step is not positive");
  NEED(fabs(time - v[TIME]) <= 1e-12 * time, "the step does not begin where the last ended");
  v[G] = rest + (v[G] - rest) * exp(-v[K] * size);
  v[TIME] = time + size;
  v[STEPS]++;
  p->was_set = 0;
  return misbehave(p);
}

static int enter_event(void *c) {
  IN(CONTINUOUS);
  NEED(!p->owes_completion, "the integrator's step was not completed");
  p->state = EVENT;
  p->is_settled = 0;
  return OK;
}

/* Dawn takes a second round, to see that the importer iterates. */
static int update(void *c, int *again, int *is_planned) {
  IN(EVENT);
  *again = !p->saw_dawn && p->v[TIME] >= 1;
  NEED(!*again || p->v[TIME] == 1, "the time event was missed");
  if (*again) p->v[G] += p->v[DAWN], p->saw_dawn = 1;
  if (!p->v[CROSSED] && p->v[G] >= p->v[LIMIT]) p->v[CROSSED] = p->v[TIME];
  *is_planned = !p->saw_dawn;
  *again |= p->v[FAULT] == NEVER_SETTLE;
  p->is_settled = !*again;
  return OK;
}

static int enter_continuous(void *c) {
  IN(EVENT);
  NEED(p->is_settled, "the discrete states have not settled");
  p->state = CONTINUOUS;
  return OK;
}

static int set_time(void *c, double time) { IN(CONTINUOUS | EVENT); p->v[TIME] = time; return OK; }

static int set_state(void *c, const double *x) {
  IN(CONTINUOUS);
  p->v[G] = *x;
  p->owes_completion = 1;
  return OK;
}

static int complete(void *c) { IN(CONTINUOUS); p->owes_completion = 0; return misbehave(p); }
static int get_one(void *c, unsigned reference, double *out) { return get(c, &reference, 1, out); }
static int terminate(void *c) { IN(STEP | EVENT | CONTINUOUS); p->state = ENDED; return OK; }
static void release(void *c) { if (is_corrupt) abort(); alive--; free(c); }
static int wants_to_end(Patient *p) { return p->v[MEAL] > 0 && p->v[FAULT] == ASK_TO_END; }

#define PASTE(a, b, c) a##b##c
#define NAMED(version, name) PASTE(fmi, version, name)
#define F(name) NAMED(FMI, name)
#define CALL(name, ...) F(Status) F(name)(void *c, ##__VA_ARGS__)

const char *F(GetVersion)(void) { return FMI == 2 ? "2.0" : "3.0"; }
void F(FreeInstance)(void *c) { release(c); }
CALL(SetDebugLogging, F(Boolean) on, size_t n, const char *const names[]) { return OK; }
CALL(Reset) { return reset(c); }
CALL(Terminate) { return terminate(c); }
CALL(ExitInitializationMode) { return exit_initialization(c); }
CALL(EnterEventMode) { return enter_event(c); }
CALL(EnterContinuousTimeMode) { return enter_continuous(c); }
CALL(SetTime, double time) { return set_time(c, time); }
CALL(SetContinuousStates, const double x[], size_t n) { return set_state(c, x); }
CALL(GetContinuousStates, double x[], size_t n) { return get_one(c, G, x); }
CALL(GetEventIndicators, double z[], size_t n) { return get_one(c, GAP, z); }
CALL(GetNominalsOfContinuousStates, double x[], size_t n) { *x = 5; return OK; }
CALL(CompletedIntegratorStep, F(Boolean) final, F(Boolean) *event, F(Boolean) *end) {
  *event = 0, never_returns = final;
  *end = wants_to_end(c);
  return complete(c);
}

#if FMI == 2

const char *fmi2GetTypesPlatform(void) { return "default"; }
void *fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String token, fmi2String resources,
                      const fmi2CallbackFunctions *callbacks, int visible, int logging) {
  Patient *p = make(token, type == fmi2CoSimulation, !strncmp(resources, "file:/", 6));
  if (p) p->log = callbacks->logger, p->environment = callbacks->componentEnvironment;
  return p;
}
CALL(SetupExperiment, int has_tolerance, double tolerance, double start, int has_stop, double stop) {
  IN(NEW);
  NEED(!has_stop, "an open run has a stop time");
  p->v[TIME] = start;
  p->is_set_up = 1;
  return OK;
}
CALL(EnterInitializationMode) { return enter_initialization(c); }
CALL(GetReal, const unsigned r[], size_t n, double v[]) { return get(c, r, n, v); }
CALL(SetReal, const unsigned r[], size_t n, const double v[]) { return set(c, r, n, v); }
CALL(GetBoolean, const unsigned r[], size_t n, int v[]) { *v = value(c, *r); return OK; }
CALL(SetBoolean, const unsigned r[], size_t n, const int v[]) { return set(c, r, 1, &(double){*v}); }
CALL(GetDerivatives, double x[], size_t n) { return get_one(c, DER_G, x); }
CALL(DoStep, double time, double size, int final) {
  never_returns = final;
  return wants_to_end(c) ? DISCARD : do_step(c, time, size);
}
CALL(GetBooleanStatus, const fmi2StatusKind kind, int *ended) { *ended = wants_to_end(c); return OK; }
CALL(NewDiscreteStates, fmi2EventInfo *info) {
  *info = (fmi2EventInfo){.valuesOfContinuousStatesChanged = 1, .nextEventTime = 1};
  return update(c, &info->newDiscreteStatesNeeded, &info->nextEventTimeDefined);
}

#else

static void *make3(fmi3String token, fmi3String path, int is_stepped, void *environment,
                   fmi3LogMessageCallback log) {
  Patient *p = make(token, is_stepped, path[0] == '/' && path[strlen(path) - 1] == '/');
  if (p) p->log = log, p->environment = environment;
  return p;
}
void *fmi3InstantiateModelExchange(fmi3String name, fmi3String token, fmi3String path, bool visible,
                                   bool logging, void *environment, fmi3LogMessageCallback log) {
  return make3(token, path, 0, environment, log);
}
void *fmi3InstantiateCoSimulation(fmi3String name, fmi3String token, fmi3String path, bool visible,
                                  bool logging, bool events, bool early, const unsigned wanted[],
                                  size_t n, void *environment, fmi3LogMessageCallback log,
                                  fmi3IntermediateUpdateCallback intermediate) {
  return make3(token, path, 1, environment, log);
}
CALL(EnterInitializationMode, bool has_tolerance, double tolerance, double start, bool has_stop,
     double stop) {
  IN(NEW);
  NEED(!has_stop, "an open run has a stop time");
  p->v[TIME] = start;
  p->is_set_up = 1;
  return enter_initialization(c);
}
CALL(GetFloat64, const unsigned r[], size_t n, double v[], size_t m) { return get(c, r, n, v); }
CALL(SetFloat64, const unsigned r[], size_t n, const double v[], size_t m) { return set(c, r, n, v); }
CALL(GetBoolean, const unsigned r[], size_t n, bool v[], size_t m) { *v = value(c, *r); return OK; }
CALL(SetBoolean, const unsigned r[], size_t n, const bool v[], size_t m) {
  return set(c, r, 1, &(double){*v});
}
CALL(GetNumberOfContinuousStates, size_t *n) { *n = 1; return OK; }
CALL(GetNumberOfEventIndicators, size_t *n) { *n = 1; return OK; }
CALL(GetContinuousStateDerivatives, double x[], size_t n) { return get_one(c, DER_G, x); }
CALL(DoStep, double time, double size, bool final, bool *event, bool *end, bool *early, double *at) {
  *event = *early = false, never_returns = final;
  *end = wants_to_end(c);
  *at = time + size;
  return do_step(c, time, size);
}
CALL(UpdateDiscreteStates, bool *needs_more, bool *end, bool *new_nominals, bool *new_states,
     bool *has_next, double *next) {
  int again = 0, is_planned = 0, status = update(c, &again, &is_planned);
  *needs_more = again, *has_next = is_planned, *next = 1;
  *end = *new_nominals = false, *new_states = true;
  return status;
}

#endif
