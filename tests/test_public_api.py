"""Whatever is public is kept for good, so each addition has to be made here too."""

import importlib

import pytest

PUBLIC = {
    "capability_runtime": """
        AgentSpec AskStep BudgetExceededError CallFailedError CapabilityDescriptor
        CapabilityNotFoundError CapabilityResult CapabilityStatus ConditionalStep ConfigError
        ConflictError ErrorCode Event ExecutionContext ExecutionGuards FailStep FunctionSpec
        InvalidInputError LeaseLostError Limits LoopBreakerError LoopStep ManifestError
        McpServerSpec ModelSpec NodeReport NotFoundError ParallelStep Problem RecursionLimitError
        RepeatStep RunHandle Runtime RuntimeConfig RuntimeFrameworkError RuntimeServices
        Scheduler Skill
        SkillsConfig SleepStep Step StoreError Tracing Usage ValueStep Wait WorkflowEngine
        WorkflowSpec function
    """,
    "capability_runtime.engines": """
        AnyStep BlockRunner DataflowEngine RuntimeServices SequentialEngine WorkflowEngine
    """,
    "capability_runtime.journal": """
        ArtifactAdded CallFinished CallStarted Custom Decided Event ItemFinished Lease LoopStarted
        Mail MemoryStore ModelFinished ModelStarted OutputPartial PostgresStore ReasoningDelta
        RunFinished RunForked RunInfo RunPinned RunQueued RunResumed RunStarted RunSuspended
        RunTaken RunWaiting SQLiteStore
        SkillAdded SkillDropped SkillUsed StepFinished StepRetrying StepStarted Store
        StreamRestarted TextDelta ToolFinished ToolStarted WaitAnswered WaitOpened WaitWithdrawn
    """,
    "capability_runtime.models": """
        ChatBackend ChatCompletionsBackend ChatListener ChatReply ChatRequest ContextWindowError
        ModelError Price Profile ResponsesBackend
    """,
    "capability_runtime.tools": """
        Computer PlaywrightComputer ToolError allow_all by_rule deny_all
    """,
    "capability_runtime.testing": """
        ChatBackendContract ComputerContract Coverage EngineContract OfflineTest SchedulerContract ScriptedBackend
        Served SessionStoreContract SkillStoreContract StoreContract Turn Verdict collect
        coverage_of crash_at_every_append forbid_live_models replay tool_call write_junit
    """,
    "capability_runtime.server": """
        RemoteRuntime create_app mcp_server
    """,
    "capability_runtime.temporal": """
        TemporalScheduler TemporalWorker
    """,
    "capability_runtime.services.ui": """
        MEDIA_TYPES Snapshot event_from_dict event_schema frames
    """,
    "capability_runtime.services.recording": """
        Recorder write_atif write_trajectories
    """,
    "capability_runtime.services.sessions": """
        FileSessionStore MemorySessionStore Repair Session SessionDamagedError SessionHit
        SessionInfo SessionKey SessionLines SessionService SessionStore Sessions StoredSession
        check_session_name open_sessions
    """,
    "capability_runtime.services.skills": """
        FileSkillStore MemorySkillStore Skill SkillListing SkillRecord SkillService SkillStats
        SkillStore SkillVerdict Skills SkillsConfig open_skills
    """,
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == PUBLIC[name].split()
    assert [it for it in module.__all__ if not hasattr(module, it)] == []
