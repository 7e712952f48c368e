/*
 * Verified work among the ranks of a Realm job. Rank 0 prints a line for each test that passes.
 * Every rank has a thread that outlives Realm, as an application's own threads do.
 */
#include <realm.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <future>
#include <thread>
#include <unistd.h>
#include <vector>

using namespace Realm;

namespace
{

enum : Processor::TaskFuncID {
    MAIN_TASK = Processor::TASK_ID_FIRST_AVAILABLE,
    CHECK_ARGUMENT_TASK,
    CHECK_INSTANCE_TASK,
    RELAY_TASK
};

using Word = uint64_t;
constexpr FieldID FIELD = 0;

void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "FAILED: %s\n", what);
    _Exit(1);
}

Word pattern(Word seed, size_t index)
{
    return (seed + index) * 0x9e3779b97f4a7c15;
}

template <typename Value> Value unpack(const void *bytes)
{
    Value value;
    memcpy(static_cast<void *>(&value), bytes, sizeof value);
    return value;
}

/* In order of rank. Each rank has one. */
std::vector<Processor> processors()
{
    Machine::ProcessorQuery query(Machine::get_machine());
    query.only_kind(Processor::LOC_PROC);
    return std::vector<Processor>(query.begin(), query.end());
}

void check_argument(const void *argument, size_t size, const void *, size_t, Processor)
{
    std::vector<Word> words(size / sizeof(Word));
    memcpy(words.data(), argument, size);
    for (size_t i = 0; i < words.size(); i++)
        require(words[i] == pattern(words.size(), i), "a task's argument arrived intact");
}

/* The sizes pass those at which Realm and UCP change their ways of sending. */
void test_task_arguments()
{
    std::vector<Event> finished;
    for (size_t count = 1; count < 16384; count += 1 + count / 16) {
        std::vector<Word> words(count);
        for (size_t i = 0; i < count; i++)
            words[i] = pattern(count, i);
        for (Processor target : processors())
            finished.push_back(
                target.spawn(CHECK_ARGUMENT_TASK, words.data(), count * sizeof(Word)));
    }
    Event::merge_events(finished).wait();
}

struct Baton {
    Barrier arrivals;
    unsigned hops_left;
};

void relay(const void *argument, size_t, const void *, size_t, Processor here)
{
    Baton baton = unpack<Baton>(argument);
    baton.arrivals.arrive();
    std::vector<Processor> ring = processors();
    if (--baton.hops_left > 0)
        ring[(here.address_space() + 1) % ring.size()].spawn(RELAY_TASK, &baton, sizeof baton);
}

/* Every rank sends as well as receives, and the barrier opens only if no hop is lost. */
void test_relay()
{
    constexpr unsigned BATONS = 8, HOPS = 30;
    Baton baton = {Barrier::create_barrier(BATONS * HOPS), HOPS};
    for (unsigned i = 0; i < BATONS; i++)
        processors().back().spawn(RELAY_TASK, &baton, sizeof baton);
    baton.arrivals.wait();
}

struct Array {
    RegionInstance instance;
    Rect<1> bounds;
    Word seed; /* of the pattern that it should hold */
};

Array make_array(Processor owner, Memory::Kind kind, int words)
{
    Memory memory = Machine::MemoryQuery(Machine::get_machine())
                        .same_address_space_as(owner)
                        .only_kind(kind)
                        .has_capacity(words * sizeof(Word))
                        .first();
    require(memory.exists(), "each rank has memory of each kind");
    Array array = {RegionInstance::NO_INST, Rect<1>(0, words - 1), 0};
    RegionInstance::create_instance(array.instance, memory, IndexSpace<1>(array.bounds),
                                    std::vector<size_t>{sizeof(Word)}, 0, ProfilingRequestSet())
        .wait();
    return array;
}

void check_instance(const void *argument, size_t, const void *, size_t, Processor here)
{
    Array array = unpack<Array>(argument);
    array.instance.fetch_metadata(here).wait();
    AffineAccessor<Word, 1> words(array.instance, FIELD);
    for (int i = 0; i <= array.bounds.hi[0]; i++)
        require(words[i] == pattern(array.seed, i), "a copy arrived intact");
}

/* Copies an array to a new one in `owner`'s memory, and has `owner` check that. */
Array copy_array(const Array &from, Processor owner, Memory::Kind kind)
{
    Array to = make_array(owner, kind, from.bounds.hi[0] + 1);
    to.seed = from.seed;
    std::vector<CopySrcDstField> source(1), target(1);
    source[0].set_field(from.instance, FIELD, sizeof(Word));
    target[0].set_field(to.instance, FIELD, sizeof(Word));
    Event copied = IndexSpace<1>(to.bounds).copy(source, target, ProfilingRequestSet());
    owner.spawn(CHECK_INSTANCE_TASK, &to, sizeof to, copied).wait();
    return to;
}

/* Takes arrays through every rank and home. None is destroyed, lest a copy find its data in place.
 */
void test_copies(Memory::Kind kind)
{
    std::vector<Processor> ring = processors();
    for (int count : {1, 200, 1025, 40000, 1000003}) {
        Array array = make_array(ring[0], kind, count);
        array.seed = pattern(kind, count);
        AffineAccessor<Word, 1> words(array.instance, FIELD);
        for (int i = 0; i < count; i++)
            words[i] = pattern(array.seed, i);
        for (size_t hop = 1; hop <= ring.size(); hop++)
            array = copy_array(array, ring[hop % ring.size()], kind);
    }
}

void run_tests(const void *, size_t, const void *, size_t, Processor)
{
    require(processors().size() > 1, "the ranks have found each other");
    test_task_arguments();
    puts("passed task-arguments");
    test_relay();
    puts("passed relay");
    test_copies(Memory::SYSTEM_MEM);
    puts("passed copies-to-plain-memory");
    test_copies(Memory::REGDMA_MEM);
    puts("passed copies-to-registered-memory");
    Runtime::get_runtime().shutdown();
}

int run_realm(int argc, char **argv)
{
    Runtime runtime;
    require(runtime.init(&argc, &argv), "Realm starts");
    runtime.register_task(MAIN_TASK, run_tests);
    runtime.register_task(CHECK_ARGUMENT_TASK, check_argument);
    runtime.register_task(CHECK_INSTANCE_TASK, check_instance);
    runtime.register_task(RELAY_TASK, relay);
    runtime.collective_spawn(processors()[0], MAIN_TASK, nullptr, 0);
    return runtime.wait_for_shutdown();
}

} // namespace

int main(int argc, char **argv)
{
    setvbuf(stdout, nullptr, _IOLBF, 0);
    std::promise<void> realm_has_ended;
    std::thread bystander([ended = realm_has_ended.get_future()] { ended.wait(); });

    int status = run_realm(argc, argv);
    printf("Realm has shut down in process %d\n", getpid());
    realm_has_ended.set_value();
    bystander.join();
    printf("the threads of process %d have ended\n", getpid());
    return status;
}
