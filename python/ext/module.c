#include "module.h"

#include "hold.h"
#include "take.h"
#include "view.h"

#include <pthread.h>

FUNCTION(version)
{
    (void)call;
    return PyUnicode_FromString(sley_version());
}

FUNCTION(kernel)
{
    const char *name = NULL;
    return SUCCEEDS(call, sley_kernel_name(&name)) ? PyUnicode_FromString(name) : NULL;
}

FUNCTION(usable_cpus)
{
    (void)call;
    return PyLong_FromLong(sley_usable_cpus());
}

FUNCTION(setting_at)
{
    const sley_setting *setting = sley_setting_at(take_int(call, "index"));
    if (call->failed)
        return NULL;
    return setting ? Py_BuildValue("(sy)", setting->name, setting->value) : Py_NewRef(Py_None);
}

static PyMethodDef info_functions[] = {
    ENTRY(version), ENTRY(kernel), ENTRY(usable_cpus), ENTRY(setting_at), {0}};

static void count_fork(void)
{
    fork_generation++;
}

static bool add_type(PyObject *module, PyTypeObject **type, PyType_Spec *spec)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

static bool fill(PyObject *module)
{
    PyMethodDef *tables[] = {collective_functions, comm_functions,  group_functions,
                             stream_functions,     view_functions,  cuda_functions,
                             fused_functions,      moe_functions,   post_functions,
                             weights_functions,    window_functions};
    for (size_t i = 0; i < sizeof tables / sizeof(PyMethodDef *); i++) {
        if (PyModule_AddFunctions(module, tables[i]) < 0)
            return false;
    }
    PyObject *errors = PyImport_ImportModule("sley._errors");
    make_error = errors ? PyObject_GetAttrString(errors, "make_error") : NULL;
    Py_XDECREF(errors);
    return make_error && add_type(module, &handle_type, &handle_spec) &&
           add_type(module, &view_type, &view_spec);
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "sley._core", .m_size = -1,
                                     .m_methods = info_functions};
    if (pthread_atfork(NULL, NULL, count_fork) != 0)
        return PyErr_NoMemory();
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module))
        Py_CLEAR(module);
    return module;
}
