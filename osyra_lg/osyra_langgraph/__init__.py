"""Mirror LangGraph conversations into OSYRA Memory."""
